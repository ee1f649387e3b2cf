//! Has the linker send librdkafka's question about a zstd frame's size to `src/main/zstd_size.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=ZSTD_getFrameContentSize");
    }
}
