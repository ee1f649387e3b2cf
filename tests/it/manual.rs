//! The manual's walk-throughs, run as they are written, and its links.

use std::path::Path;
use std::process::{Command, Stdio};

use regex::Regex;

use crate::support::services::reserve_ports;
use crate::support::todays_binary;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The contents of a page's fenced blocks in this language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs kcat, curl and micromamba, and starts services of its own"]
fn every_command_of_the_walk_throughs_succeeds_and_prints_what_they_say() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(Path::new(ROOT).join("scripts"), folder.path().join("scripts")).unwrap();
    let state = std::env::temp_dir().join(format!("freshet-private-{:08x}", fastrand::u32(..)));
    let search = include_str!("../../docs/search.md").split("\n## Documents").next().unwrap();
    // The second stops the services that both use.
    let pages = [search, include_str!("../../docs/getting-started.md")];
    let commands = pages.map(|page| format!("cd \"$top\"\n{}", blocks(page, "sh").concat())).concat();
    let tidy_up = r#"trap 'kill $(jobs -p) || true; "$top/scripts/services.sh" down' EXIT"#;

    let mut bash = Command::new("timeout");
    bash.args(["900", "bash", "-exc", &format!("top=$PWD\n{tidy_up}\n{commands}")]);
    let binaries = todays_binary().with_file_name("");
    bash.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    bash.env("FRESHET_SERVICES_DIR", &state).env("FRESHET_SERVICES_PORT", reserve_ports().to_string());
    for service in ["BROKERS", "POSTGRES", "SEARCH"] {
        bash.env_remove(format!("FRESHET_TEST_{service}"));
    }
    // The services would keep a pipe open for as long as they run.
    let log = folder.path().join("output");
    let file = std::fs::File::create(&log).unwrap();
    bash.current_dir(folder.path()).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
    let status = bash.status().unwrap();
    let _ = std::fs::remove_dir_all(state);

    let output = std::fs::read_to_string(log).unwrap();
    assert!(status.success(), "{output}");
    let printed: String = output.split_inclusive('\n').filter(|line| !line.starts_with('+')).collect();
    for expected in pages.iter().flat_map(|page| blocks(page, "text")) {
        assert!(printed.contains(expected.trim_end()), "{expected} is not in:\n{printed}");
    }
}

/// The name by which GitHub links to a heading.
fn anchor(heading: &str) -> String {
    let kept = heading
        .trim_start_matches('#')
        .trim()
        .chars()
        .filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_of_the_manual_leads_to_a_file_and_a_heading() {
    let root = Path::new(ROOT);
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let mut broken = Vec::new();
    for page in pages.chain(["README.md", "CONTRIBUTING.md"].map(|name| root.join(name))) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |wanted: regex::Match<'_>| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
