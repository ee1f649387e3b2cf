//! `freshet load`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};

use super::output::say;
use crate::config::Config;
use crate::model::{Error, Result};
use crate::supplement::Loader;

pub fn load(config: &Arc<Config>, files: &[PathBuf], topic: Option<&str>) -> Result<()> {
    // A mistyped name must stop the command before anything is applied. Only paths that are sure to fail
    // are opened here, since a pipe can be opened only once.
    for path in files {
        if !path.exists() || path.is_dir() {
            open(path)?;
        }
    }
    let named = config.named_topics();
    let topic = match topic {
        Some(topic) => topic,
        None if named.len() == 1 => &named[0],
        None => "",
    };
    let mut loader = Loader::new(config, topic)?;
    for path in files {
        let Input { reader, bytes } = open(path)?;
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")
            .unwrap_or(ProgressStyle::default_bar());
        let progress = bytes
            .map_or_else(ProgressBar::hidden, ProgressBar::new)
            .with_style(style)
            .with_message(path.display().to_string());
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(progress.wrap_read(reader));
        let loaded = loader.load(BufReader::with_capacity(256 << 10, text));
        progress.finish_and_clear();
        loaded.map_err(|error| error.at(path.display()))?;
    }
    say(&format!(
        "applied {} changes; passed over {} messages that change no row",
        loader.changes, loader.passed
    ));
    if loader.zero_dates > 0 {
        say(&format!("{} zero dates are stored as NULL", loader.zero_dates));
    }
    Ok(())
}

struct Input {
    reader: Box<dyn Read>,
    /// `None` for a pipe, whose size is not known.
    bytes: Option<u64>,
}

fn open(path: &Path) -> Result<Input> {
    if path == Path::new("-") {
        return Ok(Input { reader: Box::new(std::io::stdin()), bytes: None });
    }
    let refuse = |error: std::io::Error| {
        Error::usage(error, "Name a file that can be read, or - for standard input").at(path.display())
    };
    let metadata = path.metadata().map_err(refuse)?;
    if metadata.is_dir() {
        return Err(refuse(std::io::ErrorKind::IsADirectory.into()));
    }
    let bytes = if metadata.is_file() { Some(metadata.len()) } else { None };
    Ok(Input { reader: Box::new(File::open(path).map_err(refuse)?), bytes })
}
