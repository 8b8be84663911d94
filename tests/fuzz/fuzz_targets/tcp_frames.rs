//! The frames of a TCP connection.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    plait_transport::fuzz_tcp_frames(bytes);
});
