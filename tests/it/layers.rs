//! The shape of `src/`: imports run down the layers, never in a circle, and the rules are pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// A module imports only from the rows below its own.
const LAYERS: [&[&str]; 11] = [
    &["cli", "internals"],
    &["demo", "http"],
    &["controller"],
    &["pipeline", "control", "supplement", "edit", "audit", "wait"],
    &["search"],
    &["archive", "follow", "source"],
    &["kafka", "decode", "index", "segment"],
    &["scheduler", "telemetry"],
    &["config", "status", "threads"],
    &["policy"],
    &["model"],
];
const PURE: [&str; 4] = ["scheduler", "status", "policy", "model"];
const IMPURE: &str = r"tokio|std::fs|std::thread|\basync |::now\(|\.elapsed\(|Mutex|RwLock|Atomic|OnceLock|tracing::|fastrand|println!";

/// A module's path from the crate's root.
type Module = Vec<String>;

/// Each module's code, without its comments and tests.
fn read_sources() -> BTreeMap<Module, String> {
    fn walk(path: &Path, module: Module, found: &mut BTreeMap<Module, String>) {
        for entry in path.read_dir().unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let mut module = module.clone();
            module.extend((name != "mod").then(|| name.to_owned()));
            if ["tests", "simulation", "samples", "main", "lib"].contains(&name) {
                continue;
            } else if path.is_dir() {
                walk(&path, module, found);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
                let code: Vec<&str> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
                found.insert(module, code.join("\n"));
            }
        }
    }
    let mut found = BTreeMap::new();
    walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut found);
    found
}

/// Spells out `a::{b, c::{self, d}}` as `a::b`, `a::c` and `a::c::d`.
fn expand(tree: &str) -> Vec<String> {
    let Some(open) = tree.rfind('{') else {
        return tree
            .split(',')
            .map(|path| path.split(" as ").next().unwrap().trim().replace("::self", ""))
            .collect();
    };
    let close = open + tree[open..].find('}').unwrap();
    let start = tree[..open].rfind(['{', ',']).map_or(0, |at| at + 1);
    let items = tree[open + 1..close].split(',').map(str::trim).filter(|item| !item.is_empty());
    let paths: Vec<String> = items.map(|item| format!("{}{item}", tree[start..open].trim())).collect();
    expand(&format!("{}{}{}", &tree[..start], paths.join(","), &tree[close + 1..]))
}

struct Sources {
    code: BTreeMap<Module, String>,
    /// Where each `pub use` leads.
    exports: BTreeMap<Module, Module>,
}

impl Sources {
    fn new(code: BTreeMap<Module, String>) -> Self {
        let export = Regex::new(r"pub(?:\(\w+\))? use ([^;]+);").unwrap();
        let mut sources = Self { code, exports: BTreeMap::new() };
        for (module, code) in &sources.code {
            for path in export.captures_iter(code).flat_map(|found| expand(&found[1])) {
                if let Some(target) = sources.absolute(module, &path) {
                    let name = target.last().unwrap().clone();
                    sources.exports.insert([module.clone(), vec![name]].concat(), target);
                }
            }
        }
        sources
    }

    /// `None` if the path does not start at one of this crate's modules.
    fn absolute(&self, from: &Module, path: &str) -> Option<Module> {
        let mut module = from.clone();
        for (at, name) in path.split("::").enumerate() {
            match name {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ => module.push(name.to_owned()),
            }
            if at == 0 && !["crate", "super", "self"].contains(&name) && !self.code.contains_key(&module) {
                return None;
            }
        }
        Some(module)
    }

    /// The file that defines what a path names.
    fn home(&self, mut path: Module) -> Module {
        while !path.is_empty() && !self.code.contains_key(&path) {
            match self.exports.get(&path) {
                Some(target) if *target != path => path = target.clone(),
                _ => drop(path.pop()),
            }
        }
        path
    }

    /// Each pair of files of which the first uses the second. Passing an item on with `pub use` is no use.
    fn imports(&self) -> BTreeSet<(Module, Module)> {
        let export = Regex::new(r"pub(?:\(\w+\))? use [^;]+;|pub\(in [\w:]+\)").unwrap();
        let import = Regex::new(r"(?m)^\s*use ([^;]+);|\b([a-z_]+(?:::\w+)+)").unwrap();
        let word = Regex::new(r"\w+").unwrap();
        let mut imports = BTreeSet::new();
        for (module, code) in &self.code {
            let code = export.replace_all(code, "");
            let paths = import
                .captures_iter(&code)
                .flat_map(|found| expand(found.get(1).or(found.get(2)).unwrap().as_str()));
            let mut used: Vec<Module> = paths.filter_map(|path| self.absolute(module, &path)).collect();
            let words =
                word.find_iter(&code).map(|word| [module.clone(), vec![word.as_str().to_owned()]].concat());
            used.extend(words.filter(|path| self.exports.contains_key(path)));
            imports.extend(used.into_iter().map(|path| (module.clone(), self.home(path))));
        }
        imports.retain(|(from, to)| from != to && !to.is_empty());
        imports
    }

    /// The imports that lie on a circle, or between two. Within a folder, each file and each subfolder is one
    /// node, and so is the folder's own `mod.rs`.
    fn circles(&self) -> BTreeSet<(String, String)> {
        let mut edges = BTreeSet::new();
        for (from, to) in self.imports() {
            let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            let node = |module: &Module| {
                format!("{}/{}", module[..shared].join("/"), module.get(shared).map_or("mod", |name| name))
            };
            edges.insert((node(&from), node(&to)));
        }
        loop {
            let all = edges.clone();
            edges.retain(|(from, to)| {
                all.iter().any(|edge| edge.0 == *to) && all.iter().any(|edge| edge.1 == *from)
            });
            if edges == all {
                return edges;
            }
        }
    }
}

#[test]
fn imports_run_down_the_layers() {
    let row = |module: &Module| {
        let row = LAYERS.iter().position(|row| row.contains(&module[0].as_str()));
        row.unwrap_or_else(|| panic!("{} is in no layer", module[0]))
    };
    let sources = Sources::new(read_sources());
    assert_eq!(sources.code.keys().map(row).collect::<BTreeSet<_>>().len(), LAYERS.len());
    let mut upward = sources.imports();
    upward.retain(|(from, to)| from[0] != to[0] && row(from) >= row(to));
    assert_eq!(upward, BTreeSet::new());
}

#[test]
fn every_file_is_a_module() {
    let code = read_sources();
    for module in code.keys().filter(|module| module.len() > 1) {
        let (name, parent) = module.split_last().unwrap();
        assert!(code[parent].contains(&format!("mod {name};")), "nothing compiles {}", module.join("/"));
    }
}

#[test]
fn no_imports_run_in_a_circle() {
    assert_eq!(Sources::new(read_sources()).circles(), BTreeSet::new());
}

#[test]
fn a_circle_is_found_through_a_folder_and_its_exports() {
    let circles = |inner: &str| {
        let files = [
            ("a", "pub use self::one::One;"),
            ("a/one", "use super::two::{deep::{self, Deep}};"),
            ("a/two", ""),
            ("a/two/deep", inner),
        ];
        Sources::new(
            files.map(|(path, code)| (path.split('/').map(String::from).collect(), code.into())).into(),
        )
        .circles()
        .len()
    };
    assert_eq!(["", "use crate::a::One;", "fn f() { super::super::one::g() }"].map(circles), [0, 2, 2]);
}

#[test]
fn the_rules_use_no_io_clock_lock_or_log() {
    let impure = Regex::new(IMPURE).unwrap();
    for (module, code) in read_sources().iter().filter(|(module, _)| PURE.contains(&module[0].as_str())) {
        assert_eq!(impure.find(code).map(|found| found.as_str()), None, "{}", module.join("/"));
    }
}
