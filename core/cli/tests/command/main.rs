//! Runs the `plait` binary as a user would. All traffic stays on loopback.

mod describe;
mod doctor;
mod endings;
mod flags;
mod gpu;
mod info;
mod local;
mod look;
mod one_sided;
mod ranks;
mod remote;
mod run;
mod soak;
mod support;
mod threads;
