//! What the fuzz targets and the micro-benchmarks call. This is no stable interface.

use crate::config::{Config, translate};
use crate::decode::{Decoder, Registry};
use crate::index::bench;
use crate::model::{NoHeaders, Offset, Record, SourcePosition, Tablet, TopicNumber};
use crate::supplement::Dump;

/// One topic's decoder.
pub struct Decoding {
    decoder: Decoder,
    next_offset: Offset,
    /// Whether it also reads what each record says about its transaction.
    pub reads_marks: bool,
}

/// What a decoder has made.
pub struct Tablets(Vec<Tablet>);

/// Whether the text is a position that `freshet wait --source-position` takes.
pub fn is_source_position(text: &str) -> bool {
    text.parse::<SourcePosition>().is_ok()
}

/// Whether `freshet import-connector` can translate this JSON.
pub fn is_connector(json: &[u8]) -> bool {
    serde_json::from_slice(json).is_ok_and(|json| translate(&json).is_ok())
}

impl Decoding {
    /// `None` if a property or one of the Avro schemas, which are numbered from 1, is not valid.
    pub fn new(properties: &[&str], schemas: &[String]) -> Option<Self> {
        let properties: Vec<String> = properties.iter().map(|text| text.to_string()).collect();
        let config = Config::load(None, &properties).ok()?;
        let settings = config.topic("", &Default::default()).table;
        let registry = Registry::preloaded(schemas).ok()?;
        let decoder = Decoder::new("s.p.t", TopicNumber(2), &settings, Vec::new(), &registry);
        Some(Self { decoder, next_offset: Offset::ZERO, reads_marks: false })
    }

    /// Returns whether the record was good. It panics if a bad one added anything.
    pub fn feed(&mut self, key: &[u8], value: &[u8]) -> bool {
        let rows = self.decoder.rows();
        let offset = self.next_offset;
        self.next_offset += 1;
        let record = Record {
            partition: 0,
            offset,
            timestamp_ms: Some(1),
            key: Some(key),
            value: Some(value),
            headers: &NoHeaders,
        };
        let decoded = if self.reads_marks {
            self.decoder.decode_marked(&record).0
        } else {
            self.decoder.decode(&record)
        };
        let is_good = decoded.is_ok();
        assert!(is_good || self.decoder.rows() == rows, "a bad record added rows");
        is_good
    }

    /// Feeds the records of a dump, as far as it can be split.
    pub fn feed_dump(&mut self, text: &[u8]) {
        let mut dump = Dump::new(text, 1 << 20);
        while let Ok(Some(entry)) = dump.next_entry() {
            self.feed(&entry.record.key.unwrap_or_default(), &entry.record.value.unwrap_or_default());
        }
    }

    pub fn take(&mut self) -> Tablets {
        Tablets(self.decoder.take())
    }
}

impl Tablets {
    pub fn fold(&self) -> usize {
        bench::fold(&self.0)
    }

    pub fn encode_copy(&self) -> usize {
        self.0.iter().map(bench::encode_copy).sum()
    }

    /// Puts every cell in the form that SQLite is given, and returns how many there are.
    pub fn render(&self) -> usize {
        let cells = |tablet: &Tablet| {
            let columns = tablet.shape().columns.iter().enumerate();
            let cells = columns.flat_map(|(at, column)| {
                (0..tablet.rows()).map(move |row| column.ty.readable(tablet.value(at, row)))
            });
            cells.map(std::hint::black_box).fold(0, |count, _| count + 1)
        };
        self.0.iter().map(cells).sum()
    }
}
