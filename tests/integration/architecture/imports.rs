//! Reads the crate's source, and finds the file that defines each item that another file names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module or an item, as the segments of its path below `crate`.
pub type ItemPath = Vec<String>;

/// One file of `src/`, without its tests.
pub struct SourceFile {
    /// The path below `src/`.
    pub name: String,
    pub text: String,
    /// The text without its comments and strings.
    pub code: String,
    /// What each `use` brings into scope, by the name that it has here.
    imports: BTreeMap<String, ItemPath>,
    /// The paths that the code names, except in re-exports.
    mentions: Vec<ItemPath>,
}

/// All files of the library, by their module.
pub struct Sources(pub BTreeMap<ItemPath, SourceFile>);

impl Sources {
    pub fn read(src: &Path) -> Self {
        let (mut files, mut folders) = (BTreeMap::new(), vec![src.to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let name = path.strip_prefix(src).unwrap().to_str().unwrap();
                let is_product = !["lib.rs", "main.rs", "tests.rs", "testing.rs"].iter().any(|end| path.ends_with(end));
                if path.is_dir() {
                    folders.push(path);
                } else if let Some(module) = name.strip_suffix(".rs").filter(|_| is_product) {
                    let module = module.trim_end_matches("/mod").split('/').map(String::from).collect();
                    files.insert(module, SourceFile::new(name, &fs::read_to_string(&path).unwrap()));
                }
            }
        }
        Self(files)
    }

    /// The other modules whose items this one names.
    pub fn used_by(&self, module: &ItemPath) -> BTreeSet<ItemPath> {
        let used = self.0[module].mentions.iter().filter_map(|path| self.definition(module, path, 0));
        used.filter(|used| used != module).collect()
    }

    /// The module that defines the item which `module` calls `path`. It is `None` for modules and for other crates.
    fn definition(&self, module: &[String], path: &[String], depth: usize) -> Option<ItemPath> {
        let (first, rest) = path.split_first()?;
        let child = [module, &path[..1]].concat();
        let file = self.0.get(module);
        let is_the_module = !rest.is_empty() || !file.is_some_and(|file| file.defines_function(first));
        let import = file.and_then(|file| file.imports.get(first)).filter(|_| depth < 20);
        match (first.as_str(), import) {
            ("crate", _) => self.definition(&[], rest, depth + 1),
            ("super", _) => self.definition(&module[..module.len() - 1], rest, depth + 1),
            _ if self.0.contains_key(&child) && !rest.is_empty() => self.definition(&child, rest, depth + 1),
            (_, Some(import)) => self.definition(module, &[import, rest].concat(), depth + 1),
            _ if self.0.contains_key(&child) && is_the_module => None,
            _ => (depth > 0 && file?.defines(first)).then(|| module.to_vec()),
        }
    }
}

impl SourceFile {
    fn new(name: &str, text: &str) -> Self {
        let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_string();
        let code = without_comments_and_strings(&text);
        let (mut imports, mut mentions, mut rest) = (BTreeMap::new(), Vec::new(), String::new());
        for statement in code.split_inclusive(';') {
            let start =
                statement.match_indices("use ").find(|&(at, _)| statement[..at].ends_with([' ', '\n']) || at == 0);
            let (before, tree) = statement.split_at(start.map_or(statement.len(), |(at, _)| at));
            rest += before;
            for (name, path) in leaves(tree.trim_start_matches("use ").trim_end_matches(';'), &[]) {
                if !before.rsplit('\n').next().unwrap().contains("pub") {
                    mentions.push(path.clone());
                }
                imports.insert(name, path);
            }
        }
        let words = rest.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        mentions.extend(words.map(|word| word.trim_matches(':').split("::").map(String::from).collect()));
        Self { name: name.into(), text, code, imports, mentions }
    }

    fn defines_function(&self, name: &str) -> bool {
        ["(", "<"].iter().any(|end| self.code.contains(&format!("fn {name}{end}")))
    }

    fn defines(&self, name: &str) -> bool {
        let words =
            Vec::from_iter(self.code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()));
        let keywords = ["struct", "enum", "trait", "type", "fn", "const", "static", "macro_rules"];
        words.windows(2).any(|pair| keywords.contains(&pair[0]) && pair[1] == name)
    }
}

/// Flattens a `use` tree into names and their paths.
fn leaves(tree: &str, prefix: &[String]) -> Vec<(String, ItemPath)> {
    let (head, list) = tree.split_once('{').unwrap_or((tree, ""));
    let (head, alias) = head.split_once(" as ").map_or((head, None), |(head, alias)| (head, Some(alias.trim())));
    let segments = head.split("::").map(str::trim).filter(|segment| !["", "self"].contains(segment));
    let path: ItemPath = prefix.iter().cloned().chain(segments.map(String::from)).collect();
    if tree.trim().is_empty() {
        return Vec::new();
    } else if list.is_empty() {
        return vec![(alias.unwrap_or(path.last().unwrap()).to_string(), path)];
    }
    let mut depth = 0;
    let items = list.trim_end().strip_suffix('}').unwrap().split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    items.flat_map(|item| leaves(item, &path)).collect()
}

fn without_comments_and_strings(text: &str) -> String {
    let (mut code, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        let skipped = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if rest.starts_with("r#\"") {
            rest.find("\"#").unwrap() + 2
        } else if rest.starts_with("r\"") && !code.ends_with(char::is_alphanumeric) {
            rest[2..].find('"').unwrap() + 3
        } else if let Some(literal) = ["'\"'", "'\\\"'", "'\\\\'"].iter().find(|literal| rest.starts_with(**literal)) {
            literal.len()
        } else if next == '"' {
            let mut is_escaped = false;
            let end = rest[1..].find(|c| {
                let is_end = c == '"' && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                is_end
            });
            end.unwrap() + 2
        } else {
            code.push(next);
            next.len_utf8()
        };
        rest = &rest[skipped..];
    }
    code
}
