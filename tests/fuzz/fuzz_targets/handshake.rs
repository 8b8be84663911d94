//! The messages of the handshake.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = plait_transport::decode_handshake(bytes);
});
