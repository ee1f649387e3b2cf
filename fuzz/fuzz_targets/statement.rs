//! The input is MySQL's DDL, which reaches the decoder in a message of Canal's.
#![no_main]

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let message = serde_json::json!({"database": "d", "table": "t", "type": "ALTER", "isDdl": true, "sql": sql, "es": 1});
    freshet_fuzz::decode("decode.format=canal-json", message.to_string().as_bytes());
});
