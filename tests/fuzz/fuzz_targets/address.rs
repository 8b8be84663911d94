//! Worker addresses.

#![no_main]

use plait_transport::Address;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let length = Address::length_from_prefix(bytes);
    if let Ok(address) = Address::from_bytes(bytes) {
        assert!(bytes.starts_with(address.as_bytes()));
        assert_eq!(length, Ok(address.as_bytes().len()));
    }
});
