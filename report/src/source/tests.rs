//! Paths, texts and versions, on repositories of a few files.

use pilotlight_profile::{Labels, Selector};

use super::*;
use crate::analysis::{Cost, LineCost};

const TOTAL_PY: &str = "import os\n\ndef total(cart):\n\treturn sum(cart)\n";

impl<const N: usize> Files for [(&str, &str); N] {
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(path, _)| *path)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        Ok(self.iter().find(|(own, _)| *own == path).unwrap().1.into())
    }
}

/// It starts on line 3, and line 4 is hot.
fn function(kind: FrameKind, name: &str, file: &str) -> FunctionDetail {
    FunctionDetail {
        name: name.into(),
        label: name.into(),
        kind,
        module: String::new(),
        file: file.into(),
        start_line: 3,
        own: 1,
        total: 1,
        callers: Vec::new(),
        callees: Vec::new(),
        lines: vec![LineCost { file: file.into(), line: 4, own: 1, total: 1 }],
        without_line: Cost::default(),
    }
}

fn found(function: &FunctionDetail, files: &impl Files) -> Result<String, String> {
    let excerpt = excerpts(function, files).remove(0);
    excerpt.path.ok_or_else(|| excerpt.problem.unwrap())
}

/// The longest end of the path decides, and then the text. Two that fit alike give nothing.
#[test]
fn file_is_found_by_its_end_and_its_text() {
    let total = function(FrameKind::Python, "total", "/app/lib/../cart/sum.py");
    let files = [("tests/sum.py", TOTAL_PY), ("src/cart/sum.py", TOTAL_PY)];
    assert_eq!(found(&total, &files).unwrap(), "src/cart/sum.py");
    let files = [("a/cart/sum.py", "x\nx\nx\nx\n"), ("b/cart/sum.py", TOTAL_PY)];
    assert_eq!(found(&total, &files).unwrap(), "b/cart/sum.py");
    let files = [("a/cart/sum.py", TOTAL_PY), ("b/cart/sum.py", TOTAL_PY)];
    assert!(found(&total, &files).unwrap_err().starts_with("2 files could be"));
}

/// A revision label may be wrong. A function that has moved by one line is then not shown.
#[test]
fn file_of_another_revision_is_refused() {
    let total = function(FrameKind::Python, "total", "/app/sum.py");
    for text in [&format!("import re\n{TOTAL_PY}"), "def total(): pass\n"] {
        assert!(found(&total, &[("sum.py", text)]).unwrap_err().contains("does not have this"));
    }
}

#[test]
fn windows_file_gives_the_same_lines() {
    let total = function(FrameKind::Python, "total", "sum.py");
    let saved = format!("\u{feff}{}", TOTAL_PY.replace('\n', "\r\n"));
    let clean = excerpts(&total, &[("sum.py", TOTAL_PY)]);
    assert_eq!(excerpts(&total, &[("sum.py", &*saved)]), clean);
    assert_eq!(clean[0].text_of(4), Some("    return sum(cart)"));
}

/// The repository has a file of the same name, with the same function on the same line.
#[test]
fn library_is_never_the_repositorys() {
    use FrameKind::{Go, Js, Jvm, Native, Python};
    for (kind, name, file, is_own) in [
        (Python, "total", "/venv/lib/site-packages/x/sum.py", false),
        (Python, "total", "/opt/conda/lib/python3.12/sum.py", false),
        (Js, "total", "/app/node_modules/x/sum.js", false),
        (Js, "total", "/usr/src/app/sum.js", true),
        (Native, "total", "/usr/include/sum.h", false),
        (Go, "net/http.total", "net/http/sum.go", false),
        (Go, "a.io/x.total", "a.io/x@v1.2.0/sum.go", false),
        (Go, "go.acme.io/shop.total", "go.acme.io/shop/sum.go", true),
        (Go, "main.total", "/src/sum.go", true),
        (Jvm, "org.other.Sum.total", "org/other/Sum.java", false),
        (Jvm, "org.other.Sum.total", "Sum.java", false),
        (Jvm, "shop.Sum.total", "Sum.java", true),
        (Jvm, "shop.Sum$Part.total", "", true),
    ] {
        let files = ["sum.py", "sum.js", "sum.h", "sum.go", "src/main/java/shop/Sum.java"];
        let found = found(&function(kind, name, file), &files.map(|path| (path, TOTAL_PY)));
        assert_eq!(found.is_ok(), is_own, "{file}: {found:?}");
    }
}

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// Two images of one commit are one version, and images without a revision stay apart.
#[test]
fn versions_are_revisions_or_else_images() {
    let versions = Version::all([
        (labels(&[("git_revision", "1a2b3c4"), ("image", "web:1")]), 2),
        (labels(&[("git_revision", "1a2b3c4"), ("image", "web:latest")]), 3),
        (labels(&[("image", "web:\"2")]), 4),
        (labels(&[("image", "web:3")]), 1),
        (labels(&[("image", "idle")]), 0),
    ]);
    let shares = Vec::from_iter(versions.iter().map(|version| (&*version.id, version.share)));
    assert_eq!(shares, [("1a2b3c4", 0.5), ("web:\"2", 0.4), ("web:3", 0.1)]);
    assert_eq!(Version::choose(&versions, "web:3").unwrap(), 2);
    assert!(Version::choose(&versions, "9").unwrap_err().to_string().contains("1a2b3c4"));
    for text in ["", "cpu", " cpu{ } ", r#"cpu{pod="a{",}"#] {
        let selector: Selector = versions[1].narrow(text).parse().unwrap();
        assert!(selector.allows("image", "web:\"2") && !selector.allows("image", "web:3"));
        assert!(!selector.allows("git_revision", "1a2b3c4"));
    }
}

#[test]
fn link_names_the_commit_and_the_line() {
    let version = |revision| {
        let repository = ("git_repository", "git@github.com:acme/shop.git");
        Version::all([(labels(&[repository, ("git_revision", revision)]), 1)]).remove(0)
    };
    let total = function(FrameKind::Go, "main.total", "github.com/acme/shop/a b#.go");
    assert_eq!(
        guessed_url(&version("1a2b3c4"), &total, &total.file, 4).unwrap(),
        "https://github.com/acme/shop/blob/1a2b3c4/a%20b%23.go#L4"
    );
    assert_eq!(url(&version("1a2b3c4-dirty"), "a.go", 4), None);
}
