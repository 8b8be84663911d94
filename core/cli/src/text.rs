//! Numbers and tables for people to read.

/// A number with at least three significant digits, and no exponent.
pub fn rounded(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.9995].iter().take_while(|&&from| value < from).count();
    format!("{value:.decimals$}")
}

/// Bytes a second, in a binary unit that keeps the number short.
pub fn bandwidth(bytes_per_second: f64) -> String {
    const UNITS: [&str; 4] = ["B", "KiB", "MiB", "GiB"];
    let power = (bytes_per_second.log2() as usize / 10).min(UNITS.len() - 1);
    format!("{} {}/s", rounded(bytes_per_second / (1u64 << (10 * power)) as f64), UNITS[power])
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// Indented lines whose cells are padded into columns.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter(rows);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0812, 0.99996, 5.216, 12.34, 99.99, 1234.5678].map(rounded);
        assert_eq!(shown, ["0.081", "1.00", "5.22", "12.3", "100", "1235"]);
        let shown = [0.0, 1023.0, 1536.0, 2f64.powi(41)].map(bandwidth);
        assert_eq!(shown, ["0.000 B/s", "1023 B/s", "1.50 KiB/s", "2048 GiB/s"]);
        assert_eq!([0, 999, 1000, 12_003_040].map(grouped), ["0", "999", "1,000", "12,003,040"]);
    }
}
