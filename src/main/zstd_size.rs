//! Spares librdkafka from decompressing each zstd batch several times.
//!
//! Kafka's producers do not record a batch's size in its frame. librdkafka then tries a buffer of twice the compressed
//! size, and starts again with three times the room until the batch fits. JSON with schemas takes five tries, which is
//! over twice the work of one. No setting changes that, so `build.rs` has the linker put this module between librdkafka
//! and zstd. librdkafka takes the answer only as the size of its first buffer, so one that is too low is harmless.
#![expect(unsafe_code)]

use std::ffi::c_void;

/// zstd's `ZSTD_CONTENTSIZE_UNKNOWN`.
const UNKNOWN: u64 = u64::MAX;
/// The most that one of a frame's blocks holds.
const BLOCK_BYTES: u64 = 128 << 10;
/// Java's producer flushes before it closes a frame, which then ends with this.
const EMPTY_LAST_BLOCK: &[u8] = &[1, 0, 0];
/// A frame of many small blocks has a bound far above its size. These keep the buffer near what guessing would give.
const MAX_BYTES: u64 = 16 << 20;
const MAX_EXPANSION: u64 = 162;

unsafe extern "C" {
    fn __real_ZSTD_getFrameContentSize(frame: *const c_void, length: usize) -> u64;
    /// It reads only the headers of the blocks, and takes each to be full.
    fn ZSTD_decompressBound(frame: *const c_void, length: usize) -> u64;
}

/// The size that the frame records, or else a close estimate, or else [`UNKNOWN`].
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
    // SAFETY: likewise.
    let has_empty_block =
        unsafe { std::slice::from_raw_parts(frame.cast::<u8>(), length) }.ends_with(EMPTY_LAST_BLOCK);
    let bound = bound.saturating_sub(if has_empty_block { BLOCK_BYTES } else { 0 });
    // A frame of one block may hold a single small record.
    let is_close = bound > BLOCK_BYTES && bound <= MAX_BYTES.min(MAX_EXPANSION.saturating_mul(length as u64));
    if is_close { bound } else { UNKNOWN }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zstd::zstd_safe::get_frame_content_size;

    /// What zstd is now heard to say of a frame that was written in pieces of these sizes, with a flush after each.
    fn size_of_streamed(pieces: &[usize]) -> Option<u64> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
        for &bytes in pieces {
            encoder.write_all(&(0..bytes).map(|_| random.u8(..16)).collect::<Vec<_>>()).unwrap();
            encoder.flush().unwrap();
        }
        get_frame_content_size(&encoder.finish().unwrap()).unwrap()
    }

    #[test]
    fn a_large_batch_gets_a_close_estimate_and_a_small_one_gets_none() {
        assert_eq!(size_of_streamed(&[500_000]), Some(512 << 10));
        assert_eq!(size_of_streamed(&[20_000]), None);
        assert_eq!(size_of_streamed(&[100; 50]), None);
    }

    #[test]
    fn a_recorded_size_and_a_damaged_frame_are_reported_as_they_are() {
        let frame = zstd::bulk::compress(&[7; 300_000], 3).unwrap();
        assert_eq!(get_frame_content_size(&frame).unwrap(), Some(300_000));
        assert!(get_frame_content_size(&frame[1..]).is_err());
    }
}
