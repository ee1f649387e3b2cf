use std::sync::Arc;

use itertools::Itertools;

use super::*;
use crate::index::tests::source::Source;
use crate::index::tests::{Scratch, write};
use crate::model::temporal::{INFINITY, NEG_INFINITY};
use crate::model::{Change, Column, ColumnType, Op, Shape, Tablet, TabletBuilder, Value, Version};

const ROOMY: ScanLimits = ScanLimits { rows: usize::MAX, bytes: 1 << 20 };
/// Each input's row group stays one of its own.
const SMALL_GROUPS: WriteLimits = WriteLimits { group_bytes: 500, batch_columns: 10 };

fn shape(types: impl IntoIterator<Item = ColumnType>) -> Arc<Shape> {
    let columns = types.into_iter().enumerate().map(|(at, ty)| Column::new(&format!("c{at}"), ty)).collect();
    Arc::new(Shape { table: "t".into(), columns, key: vec![0], ..Shape::default() })
}

fn tablet(shape: &Arc<Shape>, rows: &[Vec<Value<'_>>], missing: &[usize]) -> Tablet {
    let mut builder = TabletBuilder::new(shape.clone());
    for values in rows {
        let version = Version {
            log: crate::model::TopicNumber(2),
            offset: values[0].as_int().unwrap() as u64,
            position: u64::MAX,
            ..Version::OLDEST
        };
        builder.push(&Change { op: Op::Update, version, values, missing, link: None });
    }
    builder.finish().unwrap()
}

fn file(tablets: &[Tablet]) -> std::fs::File {
    let folder = SpoolFolder::new().unwrap();
    let mut spool = folder.spool().unwrap();
    spool.push_all(tablets).unwrap();
    let limits = WriteLimits { group_bytes: 2000, batch_columns: 3 };
    spool.encode(limits, &folder, &|tablet| vec![tablet]).unwrap()[0].open().unwrap()
}

fn merged(files: Vec<std::fs::File>) -> SegmentReader {
    let inputs: Vec<_> = files
        .into_iter()
        .map(|file| Input { reader: SegmentReader::open(file).unwrap(), kept: None })
        .collect();
    SegmentReader::open(
        merge("t", &inputs, SMALL_GROUPS, &SpoolFolder::new().unwrap()).unwrap().open().unwrap(),
    )
    .unwrap()
}

fn scanned(reader: &SegmentReader, shape: &Shape, limits: ScanLimits) -> Vec<Tablet> {
    let mut tablets = Vec::new();
    let mut keep = |tablet| {
        tablets.push(tablet);
        Ok(())
    };
    scan(reader, shape, limits, &mut keep).unwrap();
    tablets
}

/// Twenty columns, in two row groups of two rows, compacted ten columns at a time.
fn twenty_columns() -> (Arc<Shape>, SegmentReader, Vec<Vec<Value<'static>>>) {
    let shape = shape(vec![ColumnType::Int64; 20]);
    let rows: Vec<_> =
        (0..4).map(|row| (0..20).map(|at| Value::Int(100 * at + row)).collect::<Vec<_>>()).collect();
    let reader = merged(rows.chunks(2).map(|rows| file(&[tablet(&shape, rows, &[])])).collect());
    (shape, reader, rows)
}

fn sizes(tablets: &[Tablet]) -> Vec<(usize, usize)> {
    tablets.iter().map(|tablet| (tablet.rows(), tablet.shape().columns.len())).collect()
}

#[test]
fn a_row_group_scans_as_one_wide_tablet_or_as_column_groups_that_the_write_path_joins() {
    let (shape, reader, rows) = twenty_columns();
    for (bytes, expected) in
        [(1 << 20, vec![(2, 20), (2, 20)]), (270, vec![(2, 11), (2, 10), (2, 11), (2, 10)])]
    {
        let tablets = scanned(&reader, &shape, ScanLimits { bytes, ..ROOMY });
        let scratch = Scratch::sqlite();
        assert_eq!(sizes(&tablets), expected);
        let mut index = scratch.open();
        write(&mut index, &[tablet(&shape, &rows[..1], &[]).slice(0, 1)]).unwrap();
        index.transact(|tx| tx.query("DELETE FROM t", &[])).unwrap();
        for tablet in tablets.chunks(1).rev() {
            write(&mut index, tablet).unwrap();
        }
        let columns = shape.columns.iter().map(|column| &column.name).join(", ");
        assert_eq!(
            index.read(|tx| tx.query(&format!("SELECT {columns} FROM t ORDER BY 1"), &[])).unwrap(),
            rows
        );
    }
}

#[test]
fn a_row_cap_of_zero_or_less_leaves_only_real_bytes_and_one_oversized_row_gets_through() {
    let shape = shape([ColumnType::Int64, ColumnType::Text]);
    let rows = [0, 100, 100, 100, 100, 5000]
        .iter()
        .zip(0..)
        .map(|(length, id)| vec![id.into(), "x".repeat(*length).into()]);
    let reader = merged(vec![file(&[tablet(&shape, &rows.collect::<Vec<_>>(), &[])])]);
    for (cap, expected) in [(2, vec![2, 2, 1, 1]), (0, vec![4, 1, 1]), (-1, vec![4, 1, 1])] {
        let properties = [format!("tablet.row.size={cap}"), "tablet.size.bytes=600".into()];
        let settings = crate::config::Config::load(None, &properties).unwrap().topic("", &Default::default());
        let tablets =
            scanned(&reader, &shape, ScanLimits { rows: settings.tablet_rows, bytes: settings.tablet_bytes });
        assert_eq!(tablets.iter().map(Tablet::rows).collect::<Vec<_>>(), expected, "{cap}");
    }
}

#[test]
fn every_type_survives_and_files_of_different_schemas_merge() {
    use ColumnType::*;
    let wide = shape([Int64, Decimal, Date, Timestamp, TimestampTz, Boolean, Float64, Bytes, Text]);
    let row = |id: i64, time: i64| -> Vec<Value<'static>> {
        vec![
            id.into(),
            "1.50".into(),
            time.into(),
            time.into(),
            time.into(),
            Value::Bool(true),
            Value::Float(-0.5),
            b"\0"[..].into(),
            "\0é".into(),
        ]
    };
    let rows = [row(1, INFINITY), row(2, NEG_INFINITY), row(3, -1)];
    let narrow = |id: i64, missing: &[usize]| {
        file(&[tablet(&shape([Int32, Int32]), &[vec![id.into(), 7.into()]], missing)])
    };
    let tablets = scanned(
        &merged(vec![narrow(4, &[]), narrow(5, &[2]), file(&[tablet(&wide, &rows, &[])])]),
        &wide,
        ROOMY,
    );
    let found: Vec<_> =
        tablets.iter().flat_map(|tablet| (0..tablet.rows()).map(move |row| (tablet, row))).collect();
    let values = |at: usize| (0..9).map(|column| found[at].0.value(column, found[at].1)).collect::<Vec<_>>();
    assert_eq!([2, 3, 4].map(values), rows);
    assert_eq!(values(0)[..3], [4.into(), "7".into(), Value::Null]);
    // What the narrower schema lacked is NULL in the first row, and left out of the second.
    let missing =
        |at: usize| (0..10).filter(|&column| found[at].0.is_missing(column, found[at].1)).collect::<Vec<_>>();
    assert_eq!([missing(0), missing(1)], [vec![], (2..10).collect()]);
    assert_eq!(found[0].0.version(found[0].1).position, u64::MAX);
}

/// Part of a random history is archived and thinned, twice, and the rest comes afterwards.
#[test]
fn a_thinned_archive_still_rebuilds_the_source() {
    let scratch = Scratch::sqlite();
    let mut index = scratch.open();
    let mut total = 0;
    let mut left = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut source = Source::new(&format!("t{seed}"), 2, random.usize(1..4));
        for _ in 0..80 {
            source.change(&mut random, seed % 2 == 0);
        }
        let (archived, later): (Vec<_>, Vec<_>) = source
            .partitions
            .iter()
            .map(|events| events.split_at(events.len() - random.usize(..=events.len() / 8)))
            .unzip();
        let complete_ms = later
            .iter()
            .filter_map(|events| Some(events.first()?.version.timestamp_ms))
            .min()
            .unwrap_or(i64::MAX);
        let mut files: Vec<_> = archived
            .iter()
            .flat_map(|events| events.chunks(15))
            .map(|events| SegmentReader::open(file(&source.tablets(events))).unwrap())
            .collect();
        let cutoff_ms = source.clock_ms() - random.i64(-1..10);
        for _ in 0..2 {
            let folder = SpoolFolder::new().unwrap();
            let mut pruning = Pruning::new(cutoff_ms, complete_ms, 1 << 20).unwrap();
            for reader in &files {
                pruning.add(reader, &Default::default()).unwrap();
            }
            let thinned = files.into_iter().zip(pruning.finish().unwrap().0).map(|(reader, kept)| {
                merge(&source.table, &[Input { reader, kept: Some(kept) }], SMALL_GROUPS, &folder)
            });
            files = thinned
                .map(|written| SegmentReader::open(written.unwrap().open().unwrap()).unwrap())
                .collect();
        }
        let shape = source.tablets(source.partitions.iter().flatten()).pop().unwrap().shape().clone();
        let mut tablets: Vec<_> = files.iter().flat_map(|reader| scanned(reader, &shape, ROOMY)).collect();
        total += archived.concat().len();
        left += tablets.iter().map(Tablet::rows).sum::<usize>();
        tablets.extend(source.tablets(later.into_iter().flatten()));
        write(&mut index, &tablets).unwrap();
        source.assert_mirrored(&mut index, &format!("seed {seed}"));
    }
    assert!(left < total / 3, "{left} of {total} changes are left");
}

#[test]
fn a_damaged_file_is_refused() {
    use std::io::{Read, Seek, Write};
    let (shape, _, rows) = twenty_columns();
    let mut whole = Vec::new();
    let mut original = file(&[tablet(&shape, &rows, &[])]);
    original.rewind().and_then(|()| original.read_to_end(&mut whole)).unwrap();
    let refusal = |bytes: &[u8]| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        SegmentReader::open(file).err().unwrap().cause
    };
    assert!(refusal(&whole[..whole.len() / 2]).contains("damaged"));
    let version_at = memchr::memmem::find(&whole, b"\"format\":1").unwrap() + 9;
    whole[version_at] = b'9';
    assert!(refusal(&whole).contains("has format 9"));
}
