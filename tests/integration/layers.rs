//! The rules of who may import whom, checked against the sources. Unit tests are exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::harness::rust_files;

/// From the bottom up. Modules on one line do not import each other.
const LAYERS: [&[&str]; 9] = [
    &["device"],
    &["algorithm"],
    &["table"],
    &["options"],
    &["functions", "as_of"],
    &["corrections"],
    &["exec"],
    &["planner"],
    &["compute", "gpu_info", "on_device", "ballista"],
];

type Module = Vec<String>;

/// The paths that a `use` tree names, such as `a::b` and `a::c` for `a::{b, c}`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.trim().to_owned()] };
    let mut depth = 0;
    let branches = rest[..rest.rfind('}').unwrap()].split(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    });
    let leaves = branches.filter(|branch| !branch.trim().is_empty()).flat_map(expand);
    leaves.map(|leaf| format!("{}{leaf}", prefix.trim())).collect()
}

struct Sources(BTreeMap<Module, String>);

impl Sources {
    fn of(files: impl IntoIterator<Item = (impl AsRef<Path>, String)>) -> Self {
        let modules = files.into_iter().map(|(path, text)| {
            let names = path.as_ref().with_extension("");
            let names = names.iter().skip(1).map(|name| name.to_str().unwrap().to_owned());
            let code = text.split("\nmod tests {").next().unwrap();
            // An indented `use super` is of a module within the file, and names the file's own items.
            let is_skipped = |line: &str| line.trim().starts_with("//") || line.starts_with("    use super::");
            let code: Vec<_> = code.lines().filter(|line| !is_skipped(line)).collect();
            (names.filter(|name| name != "mod" && name != "lib").collect::<Module>(), code.join("\n"))
        });
        let is_exempt = |name: &String| ["bin", "tests", "testing", "faults"].contains(&name.as_str());
        Self(modules.filter(|(module, _)| !module.iter().any(is_exempt)).collect())
    }

    /// The absolute paths that a module names, in `use` statements and elsewhere.
    fn paths_in(&self, module: &Module) -> Vec<Module> {
        let code = &self.0[module];
        let statements = code.split(';').filter_map(|statement| {
            let (before, tree) = statement.split_once("use ")?;
            (!before.ends_with(char::is_alphanumeric) && !tree.contains(['"', '('])).then_some(tree)
        });
        let words = code.split(|character: char| !(character.is_alphanumeric() || "_:".contains(character)));
        let paths = statements.flat_map(expand).chain(words.filter(|it| !it.ends_with(':')).map(Into::into));
        let absolute = |path: String| {
            let (first, rest) = path.split_once("::")?;
            let start = match first {
                "crate" => Vec::new(),
                "self" => module.clone(),
                "super" => module[..module.len() - 1].to_vec(),
                child => {
                    Some([&module[..], &[child.to_owned()]].concat()).filter(|child| self.0.contains_key(child))?
                }
            };
            Some(start.into_iter().chain(rest.split("::").map(Into::into)).collect())
        };
        paths.filter_map(absolute).collect()
    }

    /// The module that defines what `path` names, behind any re-exports.
    fn home_of(&self, path: &[String]) -> Module {
        let length = (0..=path.len()).rev().find(|&length| self.0.contains_key(&path[..length])).unwrap();
        let module = path[..length].to_vec();
        let is_its_import = |other: &Module| other.last() == path.get(length) && other != path;
        self.paths_in(&module).into_iter().find(is_its_import).map_or(module, |origin| self.home_of(&origin))
    }

    fn imports(&self) -> BTreeSet<(Module, Module)> {
        let of_module = |module: &Module| -> Vec<_> {
            self.paths_in(module).iter().map(|path| (module.clone(), self.home_of(path))).collect()
        };
        self.0.keys().flat_map(of_module).collect()
    }

    fn upward_imports(&self) -> Vec<String> {
        let layer = |name: &String| LAYERS.iter().position(|layer| layer.contains(&name.as_str())).expect(name);
        let goes_up = |(from, to): &(Module, Module)| match (from.first(), to.first()) {
            (Some(from), Some(to)) => from != to && layer(to) >= layer(from),
            _ => false,
        };
        self.imports()
            .iter()
            .filter(|it| goes_up(it))
            .map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/")))
            .collect()
    }

    /// Within each folder, a subfolder counts as one, and `mod.rs` as another.
    fn imports_on_circles(&self) -> Vec<(String, String)> {
        let mut edges = BTreeSet::new();
        for (from, to) in self.imports() {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let name = |module: &Module| {
                format!("{}/{}", module[..shared].join("/"), module.get(shared).map_or("mod", |it| it))
            };
            edges.extend((from != to).then(|| (name(&from), name(&to))));
        }
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from));
            if edges.len() == before.len() {
                return edges.into_iter().collect();
            }
        }
    }
}

#[test]
fn imports_point_down_and_never_in_a_circle() {
    let sources = Sources::of(rust_files(Path::new("src")));
    assert_eq!(sources.upward_imports(), [""; 0]);
    assert_eq!(sources.imports_on_circles(), []);
}

#[test]
fn the_lower_layers_know_no_query_engine() {
    for (module, code) in Sources::of(rust_files(Path::new("src"))).0 {
        let unknown: &[_] = match module.first().map(String::as_str) {
            Some("device" | "algorithm") => &["datafusion", "tokio", "arrow"],
            Some("table") => &["datafusion", "tokio"],
            _ => &[],
        };
        assert!(!unknown.iter().any(|name| code.contains(&format!("{name}::"))), "{module:?}");
    }
}

#[test]
fn the_check_sees_through_re_exports() {
    let files = [
        ("src/lib.rs", "pub use crate::exec::Node;"),
        ("src/exec/mod.rs", "pub use self::{first::Node, second::Step};"),
        ("src/exec/first.rs", "use super::Step;"),
        ("src/exec/second.rs", "fn step(node: crate::exec::Node) {}"),
        ("src/table.rs", "use crate::Node;"),
    ];
    let sources = Sources::of(files.map(|(path, text)| (path, text.to_owned())));
    assert_eq!(sources.upward_imports(), ["table -> exec/first"]);
    assert_eq!(sources.imports_on_circles().len(), 2);
}
