//! Finding a setting by name, and suggesting one for a name that is wrong.

use super::table::TABLE;
use super::ucx::FALLBACKS;

/// Jaro-Winkler similarity below which a suggestion is more likely to mislead than to help.
const MIN_SIMILARITY: f64 = 0.75;

/// The row of the table that has this name.
pub(super) fn find(name: &str) -> Option<usize> {
    let name = normalize(name);
    TABLE.iter().position(|entry| entry.name == name)
}

/// What to tell someone who named no setting. `spell` writes a name as they would have to.
pub(super) fn advice(name: &str, spell: fn(&str) -> String) -> String {
    let name = normalize(name);
    let bare = name.trim_start_matches("plait_").trim_start_matches("ucx_");
    let names = TABLE.iter().map(|entry| entry.name);
    let from_ucx = FALLBACKS.iter().find(|ucx| normalize(ucx.variable) == format!("ucx_{bare}"));
    match from_ucx.map(|ucx| ucx.setting).or_else(|| nearest(bare, names.clone())) {
        Some(near) => format!("did you mean {}?", spell(near)),
        None => format!("expected one of {}", names.map(spell).collect::<Vec<_>>().join(", ")),
    }
}

/// Says that `word` is no known `noun`, with a suggestion if one is close.
pub(super) fn unknown(
    noun: &str,
    word: &str,
    known: impl IntoIterator<Item = &'static str>,
) -> String {
    match nearest(&normalize(word), known.into_iter()) {
        Some(near) => format!("{word:?} is not a known {noun} (did you mean {near}?)"),
        None => format!("{word:?} is not a known {noun}"),
    }
}

fn normalize(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('-', "_")
}

fn nearest(word: &str, known: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    known
        .map(|name| (strsim::jaro_winkler(word, name), name))
        // One slip in a word as short as "tcp" scores low.
        .filter(|&(score, name)| {
            score >= MIN_SIMILARITY || strsim::damerau_levenshtein(word, name) == 1
        })
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
