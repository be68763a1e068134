#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| gpuledger_fuzz::records(bytes));
