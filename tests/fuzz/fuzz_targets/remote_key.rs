//! Remote keys.

#![no_main]

use plait_protocol::RemoteKey;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let length = RemoteKey::length_from_prefix(bytes);
    if let Ok(key) = RemoteKey::from_bytes(bytes) {
        assert!(bytes.starts_with(key.as_bytes()));
        assert_eq!(length, Ok(key.as_bytes().len()));
    }
});
