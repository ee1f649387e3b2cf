//! A module imports only from the rows below its own.

use std::path::Path;

const ROWS: [&[&str]; 8] = [
    &["cli", "demo", "http"],
    &["controller"],
    &["pipeline", "control", "supplement"],
    &["archive"],
    &["kafka", "decode", "index", "segment"],
    &["config", "telemetry"],
    &["policy"],
    &["model"],
];

fn text_of(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| !path.ends_with("tests.rs"))
            .map(|path| text_of(&path))
            .collect(),
        Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap_or_default(),
    }
}

#[test]
fn imports_run_down_the_layers_and_the_rules_are_pure() {
    for (row, modules) in ROWS.iter().enumerate() {
        for module in *modules {
            let text = text_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
            assert!(!text.is_empty(), "{module}");
            let is_allowed = |other: &&str| other == module || (*module == "cli" && ROWS[0].contains(other));
            for other in ROWS[..=row].concat().into_iter().filter(|other| !is_allowed(other)) {
                let import = regex::Regex::new(&format!(r"crate::(\{{[^}}]*)?\b{other}\b")).unwrap();
                assert!(!import.is_match(&text), "{module} imports {other}");
            }
            for impure in ["tokio", "std::fs", "::now(", "async "].iter().filter(|_| row >= 6) {
                assert!(!text.contains(impure), "{module} uses {impure}");
            }
        }
    }
}
