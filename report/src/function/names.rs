//! Takes out of a function's name what a runtime numbers anew in each run, or a compiler in each build.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The JVM's hidden classes, and what frameworks generate. In each, the first group is what stays.
const NUMBERED_BY_RUN: [&str; 5] = [
    r"(\$\$Lambda|LambdaForm\$[A-Z]+)(?:\$\d+)?(?:[/.+](?:0x[[:xdigit:]]+|\d+\b))*",
    r"(\$\$\w*(?:CGLIB|Guice)\w*\$\$|\$ByteBuddy\$|\$HibernateProxy\$)[[:alnum:]]+",
    r"(\$Proxy|Generated\w+Accessor|jdk[./]proxy)\d+",
    // The method that Rails compiles a template to.
    r"(_(?:erb|haml|slim|jbuilder|builder))_+\d+_\d+$",
    // The same in Sinatra.
    r"(__tilt)_\d+",
];

/// Within one build these tell functions apart, so only a comparison drops them.
const NUMBERED_BY_BUILD: [&str; 13] = [
    // An unnamed frame's offset, and its library's version.
    r"^(\[[^\]]+?(?:\.so)?)(?:\.\d+)*\+0x[[:xdigit:]]+\b",
    // Rust's symbol hashes, crate hashes and closure numbers.
    r"()::h[[:xdigit:]]{16}\b",
    r"(\w)\[[[:xdigit:]]{8,16}\]",
    r"(\{(?:closure|impl|shim|async_\w+)[^{}#]*)#\d+",
    // GCC's and LLVM's copies and parts of a function.
    r"() \[clone \.[^\]]+\]",
    r"()\.(?:llvm|constprop|isra|part|cold|lto_priv|localalias|specialized|__uniq)\b(?:\.\d+)*",
    // C++ lambdas.
    r"(\))#\d+",
    r"(\$_|'lambda)\d+",
    // Go's closures and wrappers.
    r"(\.func|\.gowrap|\.deferwrap|-range)\d+(?:\.\d+)*",
    // Lambdas and anonymous classes of Java, Kotlin and Scala.
    r"(\$lambda-|\$)\d+\b",
    // The hash in the name of a JavaScript bundle.
    r"(\(anonymous in .*?)[.-][[:xdigit:]]{8,}\b",
    // The line and column of a JavaScript function that has no name.
    r":\d+:\d+(\))$",
    // The line of a PHP closure.
    r":\d+(\})$",
];

static BY_RUN: LazyLock<Regex> = LazyLock::new(|| any_of(&NUMBERED_BY_RUN));
static BY_RUN_OR_BUILD: LazyLock<Regex> =
    LazyLock::new(|| any_of(&[&NUMBERED_BY_RUN[..], &NUMBERED_BY_BUILD].concat()));

fn any_of(patterns: &[&str]) -> Regex {
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
}

/// What two processes' names for one function have in common.
pub(super) fn of_any_run(name: &str) -> Cow<'_, str> {
    // Every profile's names pass through here, and few have anything to drop.
    let may_match = name.contains('$') || name.contains("Accessor") || name.contains("__");
    if may_match { drop_numbers(&BY_RUN, name) } else { name.into() }
}

/// What two builds' names for one function have in common.
pub fn lasting(name: &str) -> Cow<'_, str> {
    drop_numbers(&BY_RUN_OR_BUILD, name)
}

fn drop_numbers<'a>(pattern: &Regex, name: &'a str) -> Cow<'a, str> {
    pattern.replace_all(name, |found: &regex::Captures<'_>| {
        found.iter().skip(1).flatten().next().map_or("", |kept| kept.as_str()).to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two builds' names for one function become the same.
    #[test]
    fn numbering_is_dropped() {
        for (one, other, both) in [
            ("[libz.so.1.2+0x1a2b]", "[libz.so.1.3+0x99]", "[libz.so]"),
            ("[server+0x10]", "[server+0x20]", "[server]"),
            ("a::b::h0123456789abcdef", "a::b::hfedcba9876543210.llvm.77", "a::b"),
            ("a[12ab34cd56ef]::b::{closure#0}", "a[ffab34cd56]::b::{closure#3}", "a::b::{closure}"),
            ("block in __tilt_1500", "block in __tilt_2280", "block in __tilt"),
            ("parse.constprop.0.isra.1", "parse.cold", "parse"),
            ("f(int) [clone .cold]", "f(int)", "f(int)"),
            (
                "f()::{lambda(int)#1}::operator()",
                "f()::{lambda(int)#4}::operator()",
                "f()::{lambda(int)}::operator()",
            ),
            ("f()::$_0::operator()", "f()::$_12::operator()", "f()::$_::operator()"),
            ("main.serve.func1", "main.serve.func2.1", "main.serve.func"),
            ("a.B$$Lambda$17/0x0000000800c0.run", "a.B$$Lambda.0x00007f01.run", "a.B$$Lambda.run"),
            ("a/B$$Lambda$17.1234567.run", "a/B$$Lambda+0x7f.88.run", "a/B$$Lambda.run"),
            ("a.B.lambda$go$0", "a.B.lambda$go$7", "a.B.lambda$go$"),
            ("{closure:cart.php:12}", "{closure:cart.php:40}", "{closure:cart.php}"),
            (
                "_app_views_a_html_erb___123_456",
                "_app_views_a_html_erb__78_9",
                "_app_views_a_html_erb",
            ),
            ("a.B$1.run", "a.B$2.run", "a.B$.run"),
            ("jdk.proxy2.$Proxy14.get", "jdk.proxy3.$Proxy9.get", "jdk.proxy.$Proxy.get"),
            (
                "B$$EnhancerBySpringCGLIB$$1a2b.go",
                "B$$EnhancerBySpringCGLIB$$ff.go",
                "B$$EnhancerBySpringCGLIB$$.go",
            ),
            (
                "(anonymous in app.3f2a1b9c.js:3:7)",
                "(anonymous in app.00c0ffee.js:14:7)",
                "(anonymous in app.js)",
            ),
        ] {
            assert_eq!([lasting(one), lasting(other)], [both; 2]);
        }
    }

    /// Numbers that a person wrote stay.
    #[test]
    fn written_names_are_kept() {
        for name in
            ["sha256", "main.parseV2", "utf8::decode", "main.partition", "[unknown]", "a.b[int]"]
        {
            assert_eq!(lasting(name), name);
        }
    }
}
