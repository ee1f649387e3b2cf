//! Which segments compaction merges.

use super::manifest::{Archived, Manifest};
use crate::model::{OffsetRange, Version};

/// Groups segments into runs, each of which may be merged into one segment. A run is neighbours with only lost
/// offsets between them, and the supplements that lie inside them. It is limited to `max_bytes`, but not in rows.
pub fn merges<'a>(segments: &'a [Archived], manifest: &Manifest, max_bytes: u64) -> Vec<Vec<&'a Archived>> {
    let mut sorted: Vec<_> = segments.iter().collect();
    sorted.sort_by_key(|segment| (segment.log, segment.partition, segment.range.from, segment.is_supplement));
    let mut runs: Vec<Vec<&Archived>> = Vec::new();
    for segment in sorted {
        match runs.last_mut() {
            Some(run) if may_join(run, segment, manifest.lost_beside(segment), max_bytes) => {
                run.push(segment)
            }
            _ => runs.push(vec![segment]),
        }
    }
    runs.retain(|run| run.len() > 1);
    runs
}

/// The segment that takes the place of a run, as yet with no id and no files.
pub fn merged(run: &[&Archived], manifest: &Manifest) -> Archived {
    let end = run.iter().map(|segment| segment.range.to).max().unwrap_or_default();
    let range = OffsetRange::new(run[0].range.from, end);
    let lost_between = manifest.lost_beside(run[0]).iter().map(|lost| lost.within(range));
    let lost = OffsetRange::joined(run.iter().flat_map(|segment| segment.lost.clone()).chain(lost_between));
    Archived {
        id: String::new(),
        range,
        missed: OffsetRange::joined(run.iter().flat_map(|segment| &segment.missed).chain(&lost).copied()),
        lost,
        files: Vec::new(),
        has_supplement: run.iter().any(|segment| segment.has_supplement),
        ..run[0].clone()
    }
}

/// The part at the end of a run that is worth merging now. A large segment waits until those after it come to
/// a quarter of its size, or it would be rewritten whole for each small one.
pub fn worthwhile<'a, 'b>(run: &'a [&'b Archived]) -> &'a [&'b Archived] {
    const SMALL_BYTES: u64 = 1 << 20;
    let bytes = |segments: &[&Archived]| segments.iter().map(|segment| segment.bytes()).sum::<u64>();
    // Supplements go with the segment that they lie in, or with each other.
    if run[0].is_supplement {
        return run;
    }
    let is_due =
        |&at: &usize| !run[at].is_supplement && run[at].bytes() <= SMALL_BYTES.max(4 * bytes(&run[at + 1..]));
    &run[(0..run.len()).find(is_due).unwrap_or(run.len())..]
}

fn may_join(run: &[&Archived], next: &Archived, lost: &[OffsetRange], max_bytes: u64) -> bool {
    // A merge keeps each input's Parquet footer in memory, and a footer grows with its columns. Segments
    // beyond these limits wait for the next compaction.
    const MAX_INPUTS: usize = 64;
    const MAX_COLUMNS: usize = 16_000;
    let first = run[0];
    let all = || run.iter().copied().chain([next]);
    let end = run.iter().map(|segment| segment.range.to).max().unwrap_or_default();
    let adjoins = match (first.is_supplement, next.is_supplement) {
        (false, false) => {
            next.range.from >= end && OffsetRange::new(end, next.range.from).without(lost).is_empty()
        }
        (false, true) => next.range.to <= end,
        // Only loads make a run of supplements alone.
        (true, _) => first.log == Version::LOAD_LOG,
    };
    let columns: usize =
        all().map(|segment| segment.files.iter().map(|file| file.columns).max().unwrap_or(0)).sum();
    let is_light = run.len() == 1 || (run.len() < MAX_INPUTS && columns <= MAX_COLUMNS);
    next.is_of(first.log, first.partition)
        && adjoins
        && is_light
        && all().map(Archived::bytes).sum::<u64>() <= max_bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::archive::manifest::SegmentFile;

    fn segment(from: i64, to: i64, bytes: u64) -> Archived {
        let files = vec![SegmentFile { bytes, rows: 1_000_000, ..SegmentFile::default() }];
        Archived {
            log: crate::model::TopicNumber(2),
            range: OffsetRange::of(from, to),
            files,
            ..Archived::default()
        }
    }

    #[test]
    fn neighbours_merge_up_to_the_size_and_never_across_a_gap() {
        let replayed = Archived { is_supplement: true, ..segment(12, 13, 1) };
        let other = Archived { partition: 1, ..segment(90, 99, 1) };
        let all = [
            segment(0, 10, 40),
            segment(10, 20, 40),
            replayed,
            segment(20, 30, 40),
            segment(30, 40, 1),
            segment(50, 90, 1),
            other,
        ];
        let starts =
            |run: &Vec<&Archived>| run.iter().map(|segment| segment.range.from.0).collect::<Vec<_>>();
        assert_eq!(
            merges(&all, &Manifest::default(), 100).iter().map(starts).collect::<Vec<_>>(),
            [vec![0, 10, 12], vec![20, 30]]
        );
    }

    #[test]
    fn a_large_segment_is_rewritten_only_for_a_quarter_more() {
        let taken = |sizes: &[u64]| {
            let file = |mib: &u64| SegmentFile { bytes: mib << 20, ..SegmentFile::default() };
            let run: Vec<_> =
                sizes.iter().map(|mib| Archived { files: vec![file(mib)], ..Archived::default() }).collect();
            worthwhile(&run.iter().collect::<Vec<_>>()).len()
        };
        assert_eq!([taken(&[40, 1, 1]), taken(&[40, 5, 5]), taken(&[40, 9]), taken(&[1, 0])], [2, 3, 0, 2]);
    }
}
