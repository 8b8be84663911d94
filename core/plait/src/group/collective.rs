//! Which collective to run.

use super::{Custom, Reduction};

/// The numbers are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Barrier = 0,
    Broadcast = 1,
    Reduce = 2,
    AllReduce = 3,
    ReduceScatter = 4,
    Gather = 5,
    Scatter = 6,
    AllGather = 7,
    AllToAll = 8,
}

impl Kind {
    pub const NAMES: [&str; 9] = [
        "barrier",
        "broadcast",
        "reduce",
        "all-reduce",
        "reduce-scatter",
        "gather",
        "scatter",
        "all-gather",
        "all-to-all",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }
}

/// Where each rank's block lies in a buffer, in elements. A list of counts converts to blocks that
/// lie side by side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    pub(super) counts: Vec<usize>,
    pub(super) offsets: Option<Vec<usize>>,
}

impl Blocks {
    /// Blocks that start at these offsets. Those that are received into must not overlap.
    pub fn at(counts: impl Into<Vec<usize>>, offsets: impl Into<Vec<usize>>) -> Self {
        Self { counts: counts.into(), offsets: Some(offsets.into()) }
    }
}

impl<C: Into<Vec<usize>>> From<C> for Blocks {
    fn from(counts: C) -> Self {
        Self { counts: counts.into(), offsets: None }
    }
}

/// A collective operation, without its [data](super::Data).
///
/// Data is an input and an output, or one buffer *in place*; ranks may differ in that. Where a buffer
/// has a block for each rank, the blocks are equal, except in the `_v` forms.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until a group runs it"]
pub struct Collective {
    pub(super) kind: Kind,
    pub(super) root: usize,
    pub(super) reduction: Option<Reduction>,
    /// Of the input and of the output, in a variable form.
    pub(super) blocks: Option<Box<[Blocks; 2]>>,
}

impl Collective {
    #[inline]
    fn new(kind: Kind, root: usize, reduction: Option<Reduction>) -> Self {
        Self { kind, root, reduction, blocks: None }
    }

    fn cut(self, sends: impl Into<Blocks>, receives: impl Into<Blocks>) -> Self {
        Self { blocks: Some(Box::new([sends.into(), receives.into()])), ..self }
    }

    #[inline]
    pub(super) fn custom(&self) -> Option<&Custom> {
        if let Some(Reduction::Custom(custom)) = &self.reduction { Some(custom) } else { None }
    }

    /// Completes once every rank has started it. Its data is `()`.
    #[inline]
    pub fn barrier() -> Self {
        Self::new(Kind::Barrier, 0, None)
    }

    /// Gives every rank the root's input. In place, the root's buffer is only read.
    #[inline]
    pub fn broadcast(root: usize) -> Self {
        Self::new(Kind::Broadcast, root, None)
    }

    /// Gives the root the reduction of all inputs, element by element. Other ranks need no output,
    /// and their buffers in place are only read.
    #[inline]
    pub fn reduce(root: usize, reduction: Reduction) -> Self {
        Self::new(Kind::Reduce, root, Some(reduction))
    }

    /// Gives every rank that reduction, with the same bits.
    #[inline]
    pub fn all_reduce(reduction: Reduction) -> Self {
        Self::new(Kind::AllReduce, 0, Some(reduction))
    }

    /// Gives each rank its block of that reduction. In place, it replaces that block alone.
    #[inline]
    pub fn reduce_scatter(reduction: Reduction) -> Self {
        Self::new(Kind::ReduceScatter, 0, Some(reduction))
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with a count for each rank.
    pub fn reduce_scatter_v(reduction: Reduction, counts: impl Into<Vec<usize>>) -> Self {
        Self::reduce_scatter(reduction).cut(counts.into(), [])
    }

    /// Makes each rank's input a block of the root's output. In place, the root's own block is there
    /// already, and the buffer of any other rank is its input.
    #[inline]
    pub fn gather(root: usize) -> Self {
        Self::new(Kind::Gather, root, None)
    }

    /// As [`gather`](Self::gather). Only the root's `blocks` count.
    pub fn gather_v(root: usize, blocks: impl Into<Blocks>) -> Self {
        Self::gather(root).cut([], blocks)
    }

    /// Gives each rank its block of the root's input. In place, the root's own block stays where it
    /// is, and the buffer of any other rank is its output.
    #[inline]
    pub fn scatter(root: usize) -> Self {
        Self::new(Kind::Scatter, root, None)
    }

    /// As [`scatter`](Self::scatter). Only the root's `blocks` count.
    pub fn scatter_v(root: usize, blocks: impl Into<Blocks>) -> Self {
        Self::scatter(root).cut(blocks, [])
    }

    /// Makes each rank's input a block of every output. In place, a rank's own block is there already.
    #[inline]
    pub fn all_gather() -> Self {
        Self::new(Kind::AllGather, 0, None)
    }

    /// As [`all_gather`](Self::all_gather). All ranks give the same counts.
    pub fn all_gather_v(blocks: impl Into<Blocks>) -> Self {
        Self::all_gather().cut([], blocks)
    }

    /// Makes block *j* of rank *i*'s input block *i* of rank *j*'s output.
    #[inline]
    pub fn all_to_all() -> Self {
        Self::new(Kind::AllToAll, 0, None)
    }

    /// As [`all_to_all`](Self::all_to_all). In place, the two sets of blocks must be the same.
    pub fn all_to_all_v(sends: impl Into<Blocks>, receives: impl Into<Blocks>) -> Self {
        Self::all_to_all().cut(sends, receives)
    }
}
