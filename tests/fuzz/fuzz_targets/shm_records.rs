//! The records of a shared-memory ring.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    plait_transport::fuzz_shm_records(bytes);
});
