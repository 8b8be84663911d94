//! The frames of a TCP connection, and those among them that are about rails.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    plait_transport::fuzz_tcp_frames(bytes);
    plait_transport::fuzz_rail_notes(bytes);
});
