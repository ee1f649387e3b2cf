//! Spares librdkafka from decompressing each zstd batch several times.
//!
//! Kafka's producers do not record a batch's size in its frame. librdkafka then tries a buffer of twice the compressed
//! size, and starts again with three times the room until the batch fits. JSON with schemas takes five tries, which is
//! over twice the work of one. No setting changes that, so `build.rs` has the linker put this module between librdkafka
//! and zstd. librdkafka takes the answer only as the size of its first buffer.
#![expect(unsafe_code)]

use std::ffi::c_void;

/// zstd's `ZSTD_CONTENTSIZE_UNKNOWN`.
const UNKNOWN: u64 = u64::MAX;
/// The most that one of a frame's blocks holds.
const BLOCK_BYTES: u64 = 128 << 10;
/// A frame of many small blocks has a bound far above its size. These keep the buffer near what guessing would give.
const MAX_BYTES: u64 = 16 << 20;
const MAX_EXPANSION: u64 = 162;

unsafe extern "C" {
    fn __real_ZSTD_getFrameContentSize(frame: *const c_void, length: usize) -> u64;
    /// It reads only the headers of the blocks, and takes each to be full.
    fn ZSTD_decompressBound(frame: *const c_void, length: usize) -> u64;
}

/// The size that the frame records, or else a close upper bound, or else [`UNKNOWN`].
///
/// # Safety
/// `frame` is valid for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_ZSTD_getFrameContentSize(frame: *const c_void, length: usize) -> u64 {
    // SAFETY: as the caller promises.
    let recorded = unsafe { __real_ZSTD_getFrameContentSize(frame, length) };
    if recorded != UNKNOWN {
        return recorded;
    }
    // SAFETY: likewise.
    let bound = unsafe { ZSTD_decompressBound(frame, length) };
    // A frame of one block may hold a single small record.
    let is_close = bound > BLOCK_BYTES && bound <= MAX_BYTES.min(MAX_EXPANSION.saturating_mul(length as u64));
    if is_close { bound } else { UNKNOWN }
}
