//! How a segment's files are named and opened.

use crate::model::{Millis, Result};
use crate::policy::archive::manifest::{Archived, SegmentFile};
use crate::segment::{SegmentReader, Store};
use crate::telemetry::now_ms;

/// The folder that holds every table's files.
pub const TABLES: &str = "tables";

pub fn read_file(store: &Store, file: &SegmentFile) -> Result<SegmentReader> {
    store.fetch(&file.path).and_then(SegmentReader::open).map_err(|error| error.at(&file.path))
}

/// The name ends with the present time, from which a sweep tells the file's age. The rest of it is for people.
pub fn new_path(segment: &Archived, table: &str) -> String {
    let source = if segment.topic.is_empty() {
        "load".into()
    } else {
        format!("{}-{}-{}", safe_name(&segment.topic), segment.partition, segment.range.from)
    };
    format!("{TABLES}/{}/{source}-{:08x}-{}.parquet", safe_name(table), fastrand::u32(..), now_ms())
}

/// Whether [`new_path`] could have given this path to a file of the table.
pub fn is_in_folder_of(path: &str, table: &str) -> bool {
    path.starts_with(&format!("{TABLES}/{}/", safe_name(table)))
}

/// When [`new_path`] gave this path. `None` for a file that Freshet did not name.
pub fn named_ms(path: &str) -> Option<Millis> {
    path.strip_suffix(".parquet")?.rsplit('-').next()?.parse().ok()
}

fn safe_name(name: &str) -> String {
    name.chars()
        .take(100)
        .map(|char| if char.is_ascii_alphanumeric() || char == '-' { char } else { '_' })
        .collect()
}
