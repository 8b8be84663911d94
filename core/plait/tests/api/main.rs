//! The public API as a program uses it, inside one process and over every transport.

mod active;
mod at_once;
mod buffers;
mod cancel;
mod counters;
mod ending;
mod flow;
mod handles;
mod kit;
mod listeners;
mod matching;
mod memory;
mod pairing;
mod sleep;
mod streams;
mod tagged;
mod ways;
