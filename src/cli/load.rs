//! `freshet load`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};

use super::say;
use crate::config::Config;
use crate::model::{Error, Result};
use crate::supplement::Loader;

pub fn load(config: &Arc<Config>, files: &[PathBuf], topic: Option<&str>) -> Result<()> {
    // A mistyped name stops the command before anything is applied. A pipe can be opened only once.
    files.iter().filter(|path| !path.exists() || path.is_dir()).try_for_each(|path| open(path).map(drop))?;
    let named = config.named_topics();
    let topic = topic.or(named.first().copied().filter(|_| named.len() == 1)).unwrap_or_default();
    let mut loader = Loader::new(config, topic)?;
    for path in files {
        let (file, bytes) = open(path)?;
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")
            .unwrap_or(ProgressStyle::default_bar());
        let progress = bytes
            .map_or_else(ProgressBar::hidden, ProgressBar::new)
            .with_style(style)
            .with_message(path.display().to_string());
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(progress.wrap_read(file));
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

/// The file, and its size if that is known.
fn open(path: &Path) -> Result<(Box<dyn Read>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(std::io::stdin()), None));
    }
    let refuse = |error: std::io::Error| {
        Error::usage(error, "Name a file that can be read, or - for standard input").at(path.display())
    };
    let metadata = path.metadata().map_err(refuse)?;
    if metadata.is_dir() {
        return Err(refuse(std::io::ErrorKind::IsADirectory.into()));
    }
    Ok((Box::new(File::open(path).map_err(refuse)?), metadata.is_file().then_some(metadata.len())))
}
