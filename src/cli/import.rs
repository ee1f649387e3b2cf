//! `freshet import-connector`.

use std::io::{Read, Write};
use std::path::Path;

use super::{printable, say};
use crate::config::translate;
use crate::model::{Error, Result};

pub fn import(file: &Path, into: &Path) -> Result<()> {
    let mut text = String::new();
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    std::fs::File::open(file)
        .and_then(|source| decoder.strip_bom(true).bom_override(true).build(source).read_to_string(&mut text))
        .map_err(|error| Error::usage(error, "Name the connector's JSON file").at(file.display()))?;
    let json = serde_json::from_str(&text).map_err(|error| Error::usage(error, "Correct the JSON"));
    let done = json.and_then(|json| translate(&json)).map_err(|error| error.at(file.display()))?;

    let files = [
        (into.join("freshet.properties"), done.controller),
        (into.join("topics/imported.properties"), done.topic),
    ];
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Error::usage("it exists already", "Give --into a new folder").at(path.display()));
    }
    for (path, lines) in &files {
        std::fs::create_dir_all(into.join("topics"))
            .and_then(|()| writeln!(std::fs::File::create_new(path)?, "{}", lines.join("\n")))
            .map_err(|error| {
                Error::usage(error, "Give --into a folder that can be written").at(path.display())
            })?;
        say(&format!("wrote {}", path.display()));
    }
    done.notes.iter().for_each(|note| say(&printable(note)));
    say(&format!("Next: freshet check --config {}", into.display()));
    Ok(())
}
