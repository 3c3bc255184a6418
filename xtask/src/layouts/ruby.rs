//! Works out where Ruby's fields are. No package has its internal headers or their debug information,
//! so this compiles against the crate in which rbspy publishes bindgen's output for each release.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

const CRATE: &str = "rbspy-ruby-structs";
const CRATE_VERSION: &str = "0.55.0";
const OLDEST: [u8; 2] = [3, 1];
/// Earlier ones keep a class's name among its instance variables.
const FIRST_WITH_CLASS_FIELDS: [u8; 2] = [3, 3];

/// It fails if a field has moved that the agent takes to be the same in every version.
const ROW: &str = r#"
    use core::mem::offset_of;
    assert_eq!([offset_of!(rb_execution_context_t, vm_stack_size), offset_of!(rb_execution_context_t, cfp)], [8, 16]);
    assert_eq!([offset_of!(rb_control_frame_t, iseq), offset_of!(rb_control_frame_t, ep)], [16, 32]);
    assert_eq!([offset_of!(rb_iseq_t, body), offset_of!(rb_iseq_constant_body, iseq_encoded)], [16, 8]);
    assert_eq!([offset_of!(rb_iseq_location_t, label), offset_of!(rb_iseq_location_t, first_lineno)], [16, 24]);
    assert_eq!([offset_of!(rb_method_entry_struct, def), offset_of!(rb_method_entry_struct, owner)], [16, 32]);
    assert_eq!([size_of::<iseq_insn_info_entry>(), offset_of!(vm_svar, cref_or_me)], [12, 8]);
    assert_eq!([imemo_type_imemo_svar, imemo_type_imemo_ment], [2, 6]);
    print!(
        "frame_bytes: {}, body_location: {}, body_lines: {}, definition_name: {}, ",
        size_of::<rb_control_frame_t>(),
        offset_of!(rb_iseq_constant_body, location),
        offset_of!(rb_iseq_constant_body, insns_info),
        offset_of!(rb_method_definition_struct, original_id),
    );
    let singleton = ruby_fl_type_RUBY_FL_SINGLETON.ilog2();
    print!("class_path: {}, class_attached: {}, singleton_flag: 1 << {singleton}", class[0], class[1]);
"#;
const CLASS_FIELDS: &str = "[offset_of!(RClass_and_rb_classext_t, classext.classpath), \
    offset_of!(RClass_and_rb_classext_t, classext.as_)]";

pub(super) fn write(sh: &Shell) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let mut rows = String::new();
    for (version, releases) in releases(sh, scratch.path())? {
        let class = if version < FIRST_WITH_CLASS_FIELDS { "[0, 0]" } else { CLASS_FIELDS };
        let fields = |bindings: &String| {
            let program = format!(
                "#[path = {bindings:?}] mod ruby; use ruby::*; fn main() {{ let class = {class}; {ROW} }}"
            );
            let binary = scratch.path().join("layout");
            cmd!(sh, "rustc --edition 2021 --cap-lints allow -o {binary} -")
                .stdin(program)
                .quiet()
                .run()?;
            anyhow::Ok(cmd!(sh, "{binary}").read()?)
        };
        let mut ends =
            [releases.values().next(), releases.values().last()].into_iter().flatten().map(fields);
        let first = ends.next().context("a version has no release")??;
        ensure!(
            ends.all(|last| last.is_ok_and(|last| last == first)),
            "the releases of {version:?} differ"
        );
        rows += &format!("    ({version:?}, Layout {{ {first} }}),\n");
    }
    super::write_table(sh, "ruby", "bindings of Ruby's headers", &rows)
}

/// The path of each release's bindings, by its version and then its patch number.
fn releases(sh: &Shell, scratch: &Path) -> Result<BTreeMap<[u8; 2], BTreeMap<u8, String>>> {
    let manifest = scratch.join("Cargo.toml");
    let package = "[package]\nname = 'empty'\nedition = '2024'\n[workspace]";
    sh.write_file(&manifest, format!("{package}\n[dependencies]\n{CRATE} = '={CRATE_VERSION}'"))?;
    sh.write_file(scratch.join("src/lib.rs"), "")?;
    let listed = cmd!(sh, "cargo metadata --format-version 1 --manifest-path {manifest}").read()?;
    let listed: Value = serde_json::from_str(&listed)?;
    let found = listed["packages"].as_array().into_iter().flatten().find(|it| it["name"] == CRATE);
    let root =
        found.and_then(|it| it["manifest_path"].as_str()).context("cargo lists no such crate")?;

    let mut releases = BTreeMap::<_, BTreeMap<_, _>>::new();
    for path in sh.read_dir(Path::new(root).with_file_name("src"))? {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let numbers = Vec::from_iter(name.split('_').filter_map(|number| number.parse().ok()));
        if let [major, minor, patch] = numbers[..]
            && [major, minor] >= OLDEST
        {
            releases.entry([major, minor]).or_default().insert(patch, path.display().to_string());
        }
    }
    Ok(releases)
}
