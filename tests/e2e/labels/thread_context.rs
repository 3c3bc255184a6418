//! OpenTelemetry's thread context, from a real tracer and from each way of linking one.

use pilotlight_rig::workloads::{build, sources};
use pilotlight_rig::{ddtrace, wait_for};

use super::{Samples, Site, assert_split};

/// Two endpoints of a forked worker are told apart, and a slow span's ID gives its stacks alone.
#[test]
fn flask_endpoints_split_under_ddtrace() {
    let (site, packages) = (Site::start(&[]), ddtrace::packages().unwrap());
    let path = format!("PYTHONPATH={}", packages.display());
    let [run, script] = [packages.join("bin/ddtrace-run"), sources().join("endpoints.py")];
    let [run, script] = [&run, &script].map(|path| path.to_str().unwrap());
    let command = [&path, ddtrace::PYTHON, run, ddtrace::PYTHON, script];
    let container = site.run("flask", &[&packages], &[&ddtrace::OFFLINE[..], &command].concat());
    let endpoints = ["GET /pay/<int:order>", "GET /cart"];
    let from = site.wait_for_value(&container, "endpoint", endpoints[1]);
    let spans_before = container.output().unwrap().matches("slow ").count();
    let samples = || site.samples(&container, "", &from);
    // The slow spans, and the client's own work, are no part of the known answer.
    assert_split(|| samples().in_function("handler").by("endpoint"), endpoints);
    samples().in_function("cart").assert_all("endpoint", endpoints[1]);

    let next_span = || {
        let output = container.output()?;
        let line = output.lines().filter_map(|line| line.strip_prefix("slow ")).nth(spans_before);
        Ok(line.map(|ids| Vec::from_iter(ids.split(' ').map(str::to_owned))))
    };
    let ids = wait_for("a slow span", next_span).unwrap();
    let with_id =
        |name: &str, id: &str| site.samples(&container, &format!(", {name}={id:?}"), "1h");
    let in_request = || Ok(Some(with_id("span_id", &ids[2])));
    let has_ended = |request: &Samples| !request.in_function("handler").0.is_empty();
    let request = wait_for("its request", || in_request().map(|it| it.filter(has_ended))).unwrap();
    request.assert_all("trace_id", &ids[0]);
    request.in_function("slow_query").assert_all("span_id", &ids[1]);
    let span = with_id("span_id", &ids[1]);
    span.in_function("slow_query").assert_all("endpoint", endpoints[0]);
    // The rest of it is the tracer's, as it opens and closes the span.
    assert!(span.in_function("slow_query").seconds() > 0.9 * span.seconds(), "{span:?}");
    assert_eq!(span.in_function("handler").seconds(), 0.0, "{span:?}");
}

/// The context is found in a program, and in a library of each TLS model, on glibc and on musl.
#[test]
fn every_tls_model_is_read() {
    let [descriptors, traditional] = match cfg!(target_arch = "aarch64") {
        true => ["-mtls-dialect=desc", "-mtls-dialect=trad"],
        false => ["-mtls-dialect=gnu2", "-mtls-dialect=gnu"],
    };
    let models = [
        ("gcc", "program", &["-DPADDING=100"][..]),
        ("gcc", "static", &["-DPADDING=100", descriptors]),
        ("gcc", "dynamic", &["-DPADDING=100000", descriptors]),
        ("gcc", "general", &["-DPADDING=100", traditional]),
        ("gcc", "initial", &["-DPADDING=100", "-ftls-model=initial-exec"]),
        ("musl-gcc", "program", &["-DPADDING=100"]),
        ("musl-gcc", "dynamic", &["-DPADDING=100", descriptors]),
        ("musl-gcc", "general", &["-DPADDING=100", traditional]),
    ];
    let name_of = |compiler: &str, model: &str| format!("{}-{model}", &compiler[..3]);
    let commands = models.map(|(compiler, model, flags)| {
        let compile = |name: &str, flags: &[&str]| {
            let flags = [&["-O1", "-pthread", "-Wl,--hash-style=gnu"], flags].concat();
            build(name, &[compiler], &["thread_context.c"], &flags).unwrap()
        };
        let name = name_of(compiler, model);
        if model == "program" {
            return format!("{:?} &", compile(&name, &[flags, &["-rdynamic"]].concat()));
        }
        let library = compile("tracer.so", &[flags, &["-DLIBRARY", "-shared", "-fPIC"]].concat());
        format!("{:?} {library:?} &", compile(&name, &["-DLOADER"]))
    });
    let all = Samples::record(&["--", "sh", "-c", &format!("{} wait", commands.join(" "))]);
    for (compiler, model, _) in models {
        eprintln!("{compiler} {model}");
        let samples = all.labelled("process", &name_of(compiler, model));
        // Those from before the tracer was found have no labels of its.
        let traced = samples.in_function("in_span").filter(|_, labels| labels.has_ids());
        traced.assert_all("trace_id", "30313233343536373839616263646566");
        traced.assert_all("span_id", "4142434445464748");
        traced.assert_all("endpoint", "/pay");
        traced.assert_all("user", "new");
        for function in ["while_invalid", "detached"] {
            samples.in_function(function).assert_all("span_id", "");
            samples.in_function(function).assert_all("endpoint", "");
        }
    }
}
