//! Finds import cycles between a crate's top-level modules. Tests may import anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use xshell::{Shell, cmd};

/// The top-level modules that each one imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

pub(super) fn check(sh: &Shell) -> Result<()> {
    let listed = cmd!(sh, "git ls-files --cached --others --exclude-standard *.rs").read()?;
    let mut crates = BTreeMap::<&str, Vec<(&str, String)>>::new();
    for path in listed.lines().filter(|path| sh.path_exists(path)) {
        if let Some((name, file)) = path.split_once("/src/") {
            crates.entry(name).or_default().push((file, sh.read_file(path)?));
        }
    }
    let mut cycles = Vec::new();
    for (name, files) in crates {
        let cycle = find_cycle(&imports(&files)?);
        cycles.extend(cycle.map(|modules| format!("{name}: {}", modules.join(" -> "))));
    }
    ensure!(cycles.is_empty(), "these modules import each other:\n{}", cycles.join("\n"));
    Ok(())
}

/// `files` are a crate's sources, each with its path under `src`.
fn imports(files: &[(&str, String)]) -> Result<Imports> {
    let mut imports = Imports::new();
    // What the crate's root re-exports, each with the module that it is from.
    let mut homes = BTreeMap::new();
    for (file, text) in files {
        let tokens = without_tests(text.parse().map_err(|error| anyhow!("{file}: {error}"))?);
        let path = Path::new(file).with_extension("");
        let modules = path.iter().filter_map(|name| name.to_str()).filter(|&name| name != "mod");
        match Vec::from_iter(modules)[..] {
            ["lib" | "main"] => note_homes(&tokens, &mut homes),
            ref modules if modules.contains(&"tests") => {}
            ref modules => {
                let found = imports.entry(modules[0].to_owned()).or_default();
                note_imports(&tokens, modules.len(), found);
            }
        }
    }
    for (module, found) in &mut imports {
        let resolved = found.iter().map(|name| homes.get(name).unwrap_or(name));
        *found = resolved.filter(|&other| other != module).cloned().collect();
    }
    Ok(imports)
}

/// Drops each item that is marked `#[cfg(test)]`.
fn without_tests(tokens: TokenStream) -> Vec<TokenTree> {
    let mut kept = Vec::new();
    let mut is_in_test = false;
    for token in tokens {
        match &token {
            TokenTree::Group(group) if group.to_string() == "[cfg (test)]" => is_in_test = true,
            TokenTree::Group(group) if is_in_test => {
                is_in_test = group.delimiter() != Delimiter::Brace
            }
            _ if is_in_test => is_in_test = token.to_string() != ";",
            _ => kept.push(token),
        }
    }
    kept
}

fn note_homes(tokens: &[TokenTree], homes: &mut BTreeMap<String, String>) {
    let statements = tokens.split(|token| matches!(token, TokenTree::Ident(word) if word == "use"));
    for statement in statements.skip(1) {
        let text = String::from_iter(statement.iter().map(|token| format!("{token} ")));
        let path = text.split(';').next().unwrap_or_default();
        let words = path.split(|c: char| !c.is_alphanumeric() && c != '_');
        let mut words = words.filter(|word| !["", "crate", "self"].contains(word));
        let home = words.next().unwrap_or_default();
        homes.extend(words.map(|name| (name.to_owned(), home.to_owned())));
    }
}

/// Notes the first name of each path from the crate's root, in a file that is `depth` modules deep.
fn note_imports(tokens: &[TokenTree], depth: usize, found: &mut BTreeSet<String>) {
    let words = Vec::from_iter(tokens.iter().map(|token| match token {
        TokenTree::Group(_) => String::new(),
        other => other.to_string(),
    }));
    let roots = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    for (index, token) in tokens.iter().enumerate() {
        let follows =
            |root: &Vec<&str>| index >= root.len() && words[index - root.len()..index] == root[..];
        match token {
            TokenTree::Group(group) if roots.iter().any(follows) => {
                let inner = Vec::from_iter(group.stream());
                let paths = inner.split(|token| token.to_string() == ",");
                found.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
            }
            TokenTree::Group(group) => note_imports(&without_tests(group.stream()), depth, found),
            name if roots.iter().any(follows) => _ = found.insert(name.to_string()),
            _ => {}
        }
    }
}

/// The modules of one cycle, with the first again at the end.
fn find_cycle(imports: &Imports) -> Option<Vec<String>> {
    // What is left once the modules that import no other have been removed is in a cycle, or leads to one.
    let mut left = BTreeSet::from_iter(imports.keys());
    let next = |module: &String, left: &BTreeSet<&String>| {
        imports[module].iter().find(|other| left.contains(other))
    };
    while let Some(&leaf) = left.iter().find(|module| next(module, &left).is_none()) {
        left.remove(leaf);
    }
    let mut path = Vec::new();
    let mut module = *left.first()?;
    while !path.contains(module) {
        path.push(module.clone());
        module = next(module, &left)?;
    }
    Some(path.into_iter().skip_while(|visited| visited != module).chain([module.clone()]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` imports `b`, and `b/inner.rs` holds `text`.
    fn cycle_with(text: &str) -> Option<String> {
        let files = [
            ("lib.rs", "mod a; mod b; pub use a::{First, Second}; fn top() { a::f() }"),
            ("a.rs", "use super::b::Thing;"),
            ("b/inner.rs", text),
        ];
        let imports = imports(&files.map(|(path, text)| (path, text.to_owned()))).unwrap();
        find_cycle(&imports).map(|modules| modules.join(" "))
    }

    /// A way back is found however it is written.
    #[test]
    fn cycle_is_found() {
        for text in [
            "use crate::a::First;",
            "use crate::{b::Thing, a::{self}};",
            "use crate::Second;",
            "use super::super::a;",
            "fn f() { format!(\"{}\", crate::a::f()); }",
            "#[cfg(test)] mod tests; use crate::a;",
        ] {
            assert_eq!(cycle_with(text).as_deref(), Some("a b a"), "{text}");
        }
    }

    /// Tests, comments and a sibling of the same name are no import.
    #[test]
    fn what_is_no_import_makes_no_cycle() {
        for text in [
            "#[cfg(test)] mod tests { use crate::a::First; }",
            "/// See [`crate::a`].\nfn f() {}",
            "use super::a; use crate::b::Thing; use crate::top;",
        ] {
            assert_eq!(cycle_with(text), None, "{text}");
        }
    }
}
