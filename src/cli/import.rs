//! `freshet import-connector`.

use std::io::Write;
use std::path::Path;

use super::output::{say, say_printable};
use crate::config::{read_text, translate};
use crate::model::{Error, Result};

pub fn import(file: &Path, into: &Path) -> Result<()> {
    let json =
        serde_json::from_str(&read_text(file)?).map_err(|error| Error::usage(error, "Correct the JSON"));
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
    for note in &done.notes {
        say_printable(note);
    }
    say(&format!("Next: freshet check --config {}", into.display()));
    Ok(())
}
