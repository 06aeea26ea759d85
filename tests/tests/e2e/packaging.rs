//! The files that ship beside the binary, held against it.

use std::ffi::OsStr;
use std::fs;

use ebbtide::internals::Config;
use ebbtide_tests::*;
use ebbtide_text::toml_file::TomlFile;

/// Runs a program in the checkout's root, with no cluster and no AWS to reach.
pub async fn run(program: impl AsRef<OsStr>, args: &[&str]) -> Output {
    let (dir, nowhere) = (tempfile::tempdir().unwrap(), Port::free());
    let mut command = command(program);
    command.args(args).current_dir(root()).env("KUBECONFIG", dir.path().join("none"));
    command.env("AWS_ENDPOINT_URL", nowhere.url()).env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_ACCESS_KEY_ID", "testing").env("AWS_SECRET_ACCESS_KEY", "testing");
    Process::start("command", command, dir.path()).finished().await
}

pub async fn ebbtide(args: &[&str]) -> Output {
    run(binary(), args).await
}

pub fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

pub async fn render(values: &Value) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    run(tool("helm"), &["template", "ebbtide", "config/chart", "-n", NAMESPACE, "-f", file.path().to_str().unwrap()])
        .await
}

/// A file of the rendered ConfigMaps.
pub fn rendered_file(objects: &[Value], name: &str) -> String {
    objects.iter().find_map(|object| object["data"][name].as_str()).expect("the file").into()
}

#[tokio::test]
async fn generated_files_are_not_stale() {
    let out = tempfile::tempdir().unwrap();
    let script = root().join("tests/scripts/generate");
    run(script, &[binary().to_str().unwrap(), out.path().to_str().unwrap(), env!("CARGO_BIN_EXE_schema")]).await.ok();
    for file in ["chart/crds/drains.yaml", "chart/values.schema.json", "iam-policy.json", "manifests.yaml"] {
        let fresh = documents(&fs::read_to_string(out.path().join(file)).unwrap());
        assert!(fresh == documents(&read(&format!("config/{file}"))), "config/{file} is stale: run `make generate`");
    }
    assert_eq!(documents(&read("config/chart/Chart.yaml"))[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn the_chart_writes_values_as_they_are_given_and_refuses_mistakes() {
    let body = "{\"text\": \"{{ node.name }} <é> \\\\ '''\"}\n";
    let settings = json!({"notice": {"all": {"priority": 1_000_000, "labels": {"example.com/leaving": "true"}}}});
    let action = json!({"type": "webhook", "url": "https://example.com/?a&b", "body": body});
    let config = json!({"poll": {}, "reaper": {"max_per_pass": 3}, "actions": {"tell": action}});
    let on = json!({"enabled": true});
    let monitoring = json!({"serviceMonitor": on, "alerts": on, "dashboard": on});
    let policies = json!({"data": {"mine.toml": "a = 1\n"}, "binaryData": {"mine.wasm": "AGFzbQ=="}});
    let mut values = json!({"cluster": "prod", "config": config, "settings": settings});
    merge(&mut values, json!({"monitoring": monitoring, "policies": policies}));

    let objects = documents(&render(&values).await.ok());

    let file = TomlFile::from_bytes("ebbtide.toml", rendered_file(&objects, "ebbtide.toml").as_bytes()).unwrap();
    let config = Config::parse(&file).unwrap();
    assert!(config.poll.is_some() && config.reaper.unwrap().max_per_pass == 3);
    assert_eq!(config.actions["tell"].body.as_deref(), Some(body));
    assert_eq!(toml::from_str::<Value>(&rendered_file(&objects, "default.toml")).unwrap(), settings);
    assert_eq!(rendered_file(&objects, "mine.toml"), "a = 1\n");
    assert!(objects.iter().any(|object| object["binaryData"] == policies["binaryData"]));
    let rules = objects.iter().find(|object| object["kind"] == "PrometheusRule").unwrap();
    assert_eq!(rules["spec"], documents(&read("config/chart/files/alerts.yaml"))[0]);

    let twice = json!({"cluster": "a", "queueUrl": "https://a/b", "config": {"queue": [{"url": "https://a/b"}]}});
    let config = rendered_file(&documents(&render(&twice).await.ok()), "ebbtide.toml");
    assert_eq!(config.matches("https://a/b").count(), 1, "{config}");

    // The changelog gives this as the way to drop the key from reused values.
    render(&json!({"cluster": "a", "config": {"allow": {"scale_deployments": null}}})).await.ok();

    for (values, cause) in [
        (json!({}), "set `cluster`"),
        (json!({"cluster": "a", "queueURL": "https://a/b"}), "queueURL"),
        (json!({"cluster": "a", "config": {"hook": []}}), "hook"),
        (json!({"cluster": "a", "config": {"allow": {"relable_pods": true}}}), "relable_pods"),
        (json!({"cluster": "a", "config": {"allow": {"scale_deployments": true}}}), "use config.allow.relabel_pods"),
        (json!({"cluster": "a", "config": {"queue": [{"url": "https://a/b", "shard": true}]}}), "shard"),
        (json!({"cluster": "a", "config": {"actions": {"tell": {"type": "webhook", "ulr": ""}}}}), "ulr"),
        (json!({"cluster": "a", "config": {"actions": {"tell": {"headers": {"a": {"evn": "A"}}}}}}), "evn"),
        (json!({"cluster": "a", "settings": {"notice": {"spot": {"drain_timout": "1m"}}}}), "drain_timout"),
        (json!({"cluster": "a", "settings": {"notice": {"spot": {"action": "evict"}}}}), "action"),
        (json!({"cluster": "a", "settings": {"run": {"tell": {"blocking": "yes"}}}}), "blocking"),
        (json!({"cluster": "a", "settings": settings, "policies": {"create": false}}), "would not be read"),
    ] {
        let refusal = render(&values).await.failed();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn the_chart_is_a_dependency_that_a_parent_switches_on_and_off() {
    let parent = tempfile::tempdir().unwrap();
    let dependency = json!({"name": "ebbtide", "version": env!("CARGO_PKG_VERSION"), "condition": "ebbtide.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "addons", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    let parent = parent.path().to_str().unwrap();
    run(tool("helm"), &["package", "config/chart", "--destination", &format!("{parent}/charts")]).await.ok();

    for enabled in [true, false] {
        let values = format!("ebbtide.enabled={enabled},ebbtide.cluster=prod");
        let rendered = run(tool("helm"), &["template", parent, "--set", &values]).await.ok();
        assert_eq!(rendered.contains("kind: Deployment"), enabled);
    }
}

#[tokio::test]
async fn a_release_needs_the_right_tag_and_has_a_chart_that_names_its_image() {
    let (script, dir) = (root().join("tests/scripts/release"), tempfile::tempdir().unwrap());
    let (dist, version) = (dir.path().to_str().unwrap(), env!("CARGO_PKG_VERSION"));
    run(&script, &["check", &format!("v{version}")]).await.ok();
    assert!(run(&script, &["check", "v0.0.1"]).await.failed().contains("The tag is v0.0.1"));

    run(&script, &["chart", "example.com/Team/ebbtide", dist]).await.ok();
    fs::write(dir.path().join("ebbtide.tar.gz"), "").unwrap();
    run(&script, &["checksums", dist]).await.ok();

    let chart = format!("{dist}/ebbtide-{version}.tgz");
    let rendered = run(tool("helm"), &["template", &chart, "--set", "cluster=prod"]).await.ok();
    assert!(rendered.contains(&format!("\"example.com/team/ebbtide:{version}\"")), "{rendered}");
    assert_eq!(fs::read_to_string(dir.path().join("SHA256SUMS")).unwrap().lines().count(), 2);
}

#[test]
fn archives_are_built_on_a_supported_runner_with_the_c_library_that_the_docs_promise() {
    let workflow = read(".github/workflows/release.yaml");
    assert!(!workflow.contains("ubuntu-22.04"), "those runners end in April 2027");
    let jobs = documents(&workflow).remove(0)["jobs"].take();
    let packing = jobs.as_object().unwrap().values().filter(|job| job["steps"].to_string().contains("make dist"));
    assert_eq!(Vec::from_iter(packing.map(|job| &job["container"])), ["buildpack-deps:jammy"]);
    assert!(read("docs/contributing/testing.md").contains("glibc 2.35"));
}

#[tokio::test]
async fn the_version_names_a_commit() {
    let line = ebbtide(&["--version"]).await.ok();
    let commit = line.strip_prefix(concat!("ebbtide ", env!("CARGO_PKG_VERSION"), " (")).expect(&line);
    if root().join(".git").exists() {
        let is_hash = commit.strip_suffix(")\n").is_some_and(|hash| u64::from_str_radix(hash, 16).is_ok());
        assert!(is_hash, "{line}");
    }
}

#[tokio::test]
async fn alerts_fire_on_their_causes_and_only_then() {
    run(tool("promtool"), &["test", "rules", "tests/fixtures/alerts.test.yaml"]).await.ok();
    let cases = read("tests/fixtures/alerts.test.yaml");
    for rule in documents(&read("config/chart/files/alerts.yaml"))[0]["groups"][0]["rules"].as_array().unwrap() {
        assert!(cases.contains(rule["alert"].as_str().unwrap()), "{} has no test", rule["alert"]);
    }
}

#[tokio::test]
async fn every_command_has_examples_and_completions() {
    let help = ebbtide(&["--help"]).await.ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"enroll"), "{help}");
    let completions = ebbtide(&["completions", "bash"]).await.ok();
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        assert!(ebbtide(&[command, "--help"]).await.ok().contains("Example"), "`{command} --help` has no example");
        assert!(completions.contains(&format!("ebbtide,{command})")), "{command} is not completed");
    }
}
