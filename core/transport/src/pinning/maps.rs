//! Asking the kernel which mappings lie at some addresses.

use plait_base::os::Fd;
use plait_base::{Error, Result};
use rustix::fs::{Mode, OFlags};
use rustix::io::{pread, retry_on_intr};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// `struct procmap_query` of <linux/fs.h>.
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    access: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    device: [u32; 2],
    name_and_build_id: [u64; 3],
}

const QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
const COVERING_OR_NEXT: u64 = 0x10;

/// One mapping as the kernel sees it, which may be several that the program made side by side.
#[derive(Debug, PartialEq)]
pub struct Area {
    pub range: Range<usize>,
    /// Whether no file is behind it. Shared memory always has one.
    pub anonymous: bool,
}

/// The list of this process's mappings.
pub struct Maps(Fd);

impl Maps {
    pub fn open() -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        Fd::open(|| rustix::fs::open("/proc/self/maps", flags, Mode::empty()))
            .map(Self)
            .map_err(|cause| Error::os("open /proc/self/maps", cause))
    }

    /// The areas that hold any of `range`, lowest first. None if the kernel will not say.
    pub fn areas(&mut self, range: &Range<usize>) -> Vec<Area> {
        self.query(range).or_else(|| self.scan(range)).unwrap_or_default()
    }

    /// The quick way, since Linux 6.11.
    pub(super) fn query(&self, range: &Range<usize>) -> Option<Vec<Area>> {
        let (mut areas, mut address) = (Vec::new(), range.start as u64);
        while address < range.end as u64 {
            let size = size_of::<Query>() as u64;
            let mut query = Query { size, flags: COVERING_OR_NEXT, address, ..Query::default() };
            // SAFETY: the kernel writes only to the query, since that names no buffer.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), QUERY, &raw mut query) } != 0 {
                let no_more = io::Error::last_os_error().raw_os_error() == Some(libc::ENOENT);
                return no_more.then_some(areas);
            }
            if query.start < range.end as u64 {
                let anonymous = query.inode == 0 && query.device == [0, 0];
                areas.push(Area { range: query.start as usize..query.end as usize, anonymous });
            }
            address = query.end;
        }
        Some(areas)
    }

    /// Reads the list as text, no further than is needed.
    pub(super) fn scan(&mut self, range: &Range<usize>) -> Option<Vec<Area>> {
        let (mut areas, mut line, mut offset) = (Vec::new(), Vec::new(), 0);
        let mut text = [0; 2048];
        loop {
            let len = retry_on_intr(|| pread(&self.0, &mut text, offset)).ok()?;
            if len == 0 {
                return Some(areas);
            }
            offset += len as u64;
            for piece in text[..len].split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let area = parse(&line)?;
                    line.clear();
                    if area.range.start >= range.end {
                        return Some(areas);
                    } else if area.range.end > range.start {
                        areas.push(area);
                    }
                }
            }
        }
    }
}

/// Parses `start-end access offset device inode name`. The name need not be UTF-8.
fn parse(line: &[u8]) -> Option<Area> {
    let mut fields = line.split(u8::is_ascii_whitespace);
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let address = |digits| usize::from_str_radix(digits, 16).ok();
    let (device, inode) = (fields.nth(2)?, fields.next()?);
    let anonymous = device == b"00:00" && inode == b"0";
    Some(Area { range: address(start)?..address(end)?, anonymous })
}
