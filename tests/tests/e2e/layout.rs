//! A file's path tells what it may touch, as `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

type Module = Vec<String>;

/// What each folder of `agent/src` may use of the others.
const LAYERS: [(&str, &[&str]); 13] = [
    ("model", &[]),
    ("system", &["model"]),
    ("attribute", &["model"]),
    ("books", &["model"]),
    ("node", &["model"]),
    ("outbox", &["model"]),
    ("archive", &["model", "store", "sinks"]),
    ("listing", &["model", "node"]),
    ("sources", &["model", "system", "node"]),
    ("store", &["model", "outbox"]),
    ("sinks", &["model", "system", "outbox"]),
    (
        "engine",
        &[
            "model",
            "system",
            "attribute",
            "books",
            "node",
            "listing",
            "sources",
        ],
    ),
    (
        "commands",
        &[
            "model", "system", "node", "sources", "outbox", "store", "sinks", "engine", "archive",
        ],
    ),
];
/// These do no I/O and read no clock, and neither does `engine/core`.
const PURE: [&str; 6] = ["model", "attribute", "books", "node", "outbox", "listing"];
const IMPURE: [&str; 9] = [
    "fs", "net", "env", "thread", "tokio", "tracing", "rustix", "procfs", "Instant",
];

/// Every path that a file names outside its tests, and the items that it passes on with `pub use`.
#[derive(Default)]
struct Source {
    paths: Vec<Vec<String>>,
    exports: BTreeMap<String, Vec<String>>,
    /// The names of its items.
    defines: BTreeSet<String>,
}

fn flatten(tree: &syn::UseTree, mut path: Vec<String>) -> Vec<Vec<String>> {
    use syn::UseTree::*;
    match tree {
        Group(group) => {
            return group
                .items
                .iter()
                .flat_map(|it| flatten(it, path.clone()))
                .collect();
        }
        Path(step) => return flatten(&step.tree, [path, vec![step.ident.to_string()]].concat()),
        Name(syn::UseName { ident }) | Rename(syn::UseRename { ident, .. }) => {
            path.push(ident.to_string())
        }
        Glob(_) => path.push(format!("*{}", path.join("::"))),
    }
    vec![path]
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &syn::Item) {
        use syn::Item::*;
        self.defines.extend(match item {
            Const(it) => vec![it.ident.to_string()],
            Enum(it) => vec![it.ident.to_string()],
            Fn(it) => vec![it.sig.ident.to_string()],
            Struct(it) => vec![it.ident.to_string()],
            Type(it) => vec![it.ident.to_string()],
            Macro(it) => it
                .mac
                .tokens
                .clone()
                .into_iter()
                .map(|token| token.to_string())
                .collect(),
            _ => vec![],
        });
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for path in flatten(&item.tree, vec![]) {
            if !matches!(item.vis, syn::Visibility::Inherited) {
                self.exports
                    .insert(path.last().unwrap().clone(), path.clone());
            }
            self.paths.push(path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(
                path.segments
                    .iter()
                    .map(|it| it.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }
}

fn read(folder: &Path, module: Module, all: &mut BTreeMap<Module, Source>) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let inner = [module.clone(), vec![name.clone()]].concat();
        if ["tests", "main", "lib"].contains(&&*name) {
            continue;
        } else if path.is_dir() {
            read(&path, inner, all);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
            all.insert(if name == "mod" { module.clone() } else { inner }, source);
        }
    }
}

/// The file that defines what `from` calls `path`, if it is one of the agent's.
fn resolve(all: &BTreeMap<Module, Source>, from: &Module, path: &[String]) -> Option<Module> {
    let mut at = from.clone();
    for (place, step) in path.iter().enumerate() {
        let inner = [at.clone(), vec![step.clone()]].concat();
        match &**step {
            "crate" => at.clear(),
            // `lib.rs` takes this module from the crate `bill`.
            "text" if at.is_empty() => return None,
            "super" => _ = at.pop(),
            "self" => {}
            _ if all.contains_key(&inner) => at = inner,
            _ if place == 0 => return None,
            _ => {
                let exports = &all.get(&at)?.exports;
                let globs = exports.iter().filter(|it| it.0.starts_with('*'));
                let mut globs =
                    globs.filter_map(|(_, glob)| resolve(all, &at, &glob[..glob.len() - 1]));
                if let Some(file) = globs.find(|file| all[file].defines.contains(step)) {
                    return Some(file);
                }
                let export = exports.get(step).filter(|_| !step.starts_with('*'));
                // `model` passes on the items of the crate `bill` too.
                if export.is_none() && at == ["model"] {
                    return None;
                }
                return export.map_or(Some(at.clone()), |export| resolve(all, &at, export));
            }
        }
    }
    Some(at)
}

#[test]
fn no_file_uses_what_its_folder_may_not_and_no_imports_form_a_circle() {
    let mut all = BTreeMap::new();
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("../agent/src"),
        vec![],
        &mut all,
    );
    let (mut uses, mut wrong) = (
        BTreeMap::<&Module, BTreeSet<Module>>::new(),
        BTreeSet::new(),
    );
    for (file, source) in &all {
        let (layer, allowed) = LAYERS
            .iter()
            .find(|it| it.0 == file[0])
            .expect("a file outside the layers");
        for path in &source.paths {
            let is_allowed = match resolve(&all, file, path) {
                Some(used) => {
                    let is_allowed = used[0] == *layer || allowed.contains(&&*used[0]);
                    uses.entry(file)
                        .or_default()
                        .extend(Some(used).filter(|used| used != file));
                    is_allowed
                }
                None => {
                    !(PURE.contains(layer) || file.starts_with(&["engine".into(), "core".into()]))
                        || !(path.iter().any(|it| IMPURE.contains(&&**it))
                            || path == &["SystemTime", "now"])
                }
            };
            wrong.extend(
                (!is_allowed).then(|| format!("{} uses {}", file.join("/"), path.join("::"))),
            );
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(uses.len() > 100, "only {} files use others", uses.len());

    // Files that use nothing of what is left, or that none of it uses, are in no circle.
    while let Some(free) = uses.iter().find_map(|(file, used)| {
        let is_free = used.iter().all(|it| !uses.contains_key(it))
            || uses.values().all(|it| !it.contains(*file));
        is_free.then_some(*file)
    }) {
        uses.remove(free);
    }
    let left = |(file, used): (&&Module, &BTreeSet<Module>)| {
        let used = used
            .iter()
            .filter(|it| uses.contains_key(it))
            .map(|it| it.join("/"));
        format!(
            "{} uses {}",
            file.join("/"),
            used.collect::<Vec<_>>().join(", ")
        )
    };
    let circles: Vec<_> = uses.iter().map(left).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}
