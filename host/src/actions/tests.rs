//! What needs no receiver: the config, templates, redaction and the Job that is built.

use ebbtide_sdk::{Duration, Node};
use serde_json::{Value, json};

use super::secret::Redactor;
use super::template::{Landing, render};
use super::{Call, event, job_spec};
use crate::config::Config;
use crate::config::toml_file::TomlFile;

const DOC: &str = include_str!("../../../docs/reference/actions.md");

fn parse(action: &str) -> Result<Config, String> {
    let text = format!("cluster = 'prod'\n[actions.a]\n{action}");
    Config::parse(&TomlFile::from_bytes("c.toml", text.as_bytes()).unwrap()).map_err(|problem| problem.to_string())
}

fn job(action: &str, call: &Call) -> Value {
    let action = &parse(action).unwrap().actions["a"];
    let job = job_spec::build(job_spec::base(action).unwrap(), action.on_node == Some(true), call, Duration::hours(2));
    json!(job.unwrap())
}

fn call_on(node: &str) -> Call {
    let mut call = Call { name: "Back up!".into(), ..Call::default() };
    call.drain.node = Some(Node { name: node.into(), ..Node::default() });
    call
}

#[test]
fn a_wrong_action_is_refused_with_its_line_key_and_cause_but_not_its_token() {
    let hook = "type = 'webhook'\nurl = 'https://example.com/?t=hunter2hunter2'";
    let cases = [
        ("type = 'webhok'".into(), "c.toml:3: actions.a.type: unknown value `webhok`; did you mean `webhook`?"),
        (format!("{hook}\nmetod = 'PUT'"), "c.toml:5: actions.a.metod: unknown key `metod`; did you mean `method`?"),
        (format!("{hook}\nimage = 'x'"), "c.toml:5: actions.a.image: belongs to actions of type job"),
        (format!("{hook}\nbody = '{{{{ node.name'"), "c.toml:5: actions.a.body: syntax error"),
        (format!("{hook}\nbody = '\"{{{{ node.nmae }}}}\"'"), "unknown variable `node.nmae`; did you mean `name`?"),
        (format!("{hook}\nbody = '\"{{{{ secrets.key }}}}\"'"), "unknown variable `secrets.key`"),
        (format!("{hook}\nbody = '[{{{{ node.name }}}}]'"), "does not give valid JSON"),
        (format!("{hook}\nbody = '\"{{{{ run | shout }}}}\"'"), "unknown filter"),
        (format!("{hook}\nsigning_key = 'hunter2hunter2'"), "c.toml:5: actions.a.signing_key: must be { file"),
        (format!("{hook}\nheaders.'a b' = 'hunter2hunter2'"), "is not a header's name"),
        ("type = 'webhook'".into(), "actions.a.url: is required"),
        ("type = 'webhook'\nurl = 'example.com/hunter2hunter2'".into(), "c.toml:4: actions.a.url: is not a URL"),
        ("type = 'webhook'\nurl = 'https://example.com{{ params.x }}/'".into(), "needs a fixed host"),
        ("type = 'webhook'\nurl = 'https:///{{ params.x }}/'".into(), "needs a fixed host"),
        ("type = 'webhook'\nurl = { flie = 'x' }".into(), "did you mean `file`?"),
        ("type = 'job'".into(), "needs an image or a template"),
        ("type = 'job'\ntemplate = 'spec: {template: {}, backofLimit: 1}'".into(), "not known: spec.backofLimit"),
        ("type = 'job'\ntemplate = 'kind: Pod'".into(), "c.toml:4: actions.a.template: is not a Job"),
        ("type = 'ssm'\ndocument = 'd'\nparameters.x = '{{ message }}'".into(), "pass it through `| quote`"),
    ];
    for (action, expected) in cases {
        let error = parse(&action).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{action}\ngave: {error}");
    }
    assert!(!format!("{:?}", parse(hook).unwrap()).contains("hunter2"));
}

#[test]
fn only_an_ssm_action_needs_aws() {
    assert!(parse("type = 'ssm'\ndocument = 'd'").unwrap().uses_aws());
    assert!(!parse("type = 'job'\nimage = 'i'").unwrap().uses_aws());
}

#[test]
fn loops_filters_and_open_maps_pass_the_start_up_check() {
    let body = r#"{"a": "{% for pod in pods %}{{ pod.name }}{{ loop.index }}{% endfor %}{{ params.any | int }}",
        "b": {{ node.labels | tojson }}, "c": "{{ node.labels['a/b'] }}{{ notice.details.code }}{{ range(2) }}",
        "d": "{{ pods | map(attribute="name") | join(", ") }}"}"#;
    parse(&format!("type = 'webhook'\nurl = 'https://example.com'\nbody = '''{body}'''")).unwrap();
}

#[test]
fn a_value_stays_text_wherever_it_lands() {
    let value = "a\"b'/ <&>\r\n$(c)\\";
    let variables = json!({"v": value, "dots": "..", "expands": "{{ssm:/key}}", "node": null, "yes": true});
    let fill = |source, landing| render(source, landing, &variables);
    let body =
        fill(r#"["{{ v }}", {{ v | tojson }}, {% set w %}{{ v }}{% endset %}"{{ w }}", {{ yes }}]"#, Landing::Json);
    assert_eq!(body.unwrap().parse::<Value>().unwrap(), json!([value, value, value, true]));
    let encoded = "a%22b%27%2F%20%3C%26%3E%0D%0A%24%28c%29%5C";
    assert_eq!(fill("{{ v }} {{ v | urlencode }}", Landing::Url).unwrap(), format!("{encoded} {encoded}"));
    assert!(fill("/{{ dots }}/", Landing::Url).is_err());
    assert_eq!(fill("{{ v }}{{ node.name }}", Landing::Header).unwrap(), "a\"b'/ <&>  $(c)\\");
    assert!(fill("{{ v }}", Landing::Markup).unwrap().contains("&lt;&amp;&gt;"));
    assert!(fill("echo '{{ v }}'", Landing::Command).is_err());
    assert!(fill("echo {{ expands | quote }}", Landing::Command).is_err());
    let script = fill("printf %s {{ v | quote }}", Landing::Command).unwrap();
    assert_eq!(std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout, value.as_bytes());
}

#[test]
fn a_secret_is_redacted_in_every_spelling_and_ordinary_words_are_not() {
    let (mut redactor, source) = (Redactor::default(), "https://example.com/replicas/B0123456789?key=abcdefghij&node=");
    redactor.hide("s3/cr\"et");
    redactor.hide_url(&format!("{source}worker-1234").parse().unwrap(), source);
    redactor.hide_words("Bearer klmnopqrst", "Bearer klmnopqrst");
    let reply = r#"s3/cr"et s3\/cr\"et s3%2Fcr%22et B0123456789 abcdefghij klmnopqrst; replicas worker-1234 Bearer"#;
    assert_eq!(redactor.redact(reply, false), format!("{}; replicas worker-1234 Bearer", ["[redacted]"; 6].join(" ")));
    assert!(!redactor.redact("é cut short at klmnop", true).contains("klm"));
}

#[test]
fn the_documented_event_has_the_fields_of_the_real_one() {
    fn fields(value: &Value) -> Vec<String> {
        let nested = ["/notice", "/instance", "/node", "/pods/0", ""].into_iter();
        nested
            .flat_map(|at| value.pointer(at).unwrap().as_object().unwrap().keys().map(move |key| format!("{at}/{key}")))
            .collect()
    }
    let documented: Value = DOC.split("```json").nth(1).unwrap().split("```").next().unwrap().parse().unwrap();
    assert_eq!(fields(&documented), fields(&event::sample()));
}

#[test]
fn a_job_gets_the_documented_variables_as_plain_text() {
    let mut call = call_on("worker-1");
    call.run.param("dry-run", "$(HOME)");
    let job = job("type = 'job'\nimage = 'i'", &call);
    let variables = job["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    assert!(variables.contains(&json!({"name": "EBBTIDE_PARAM_DRY_RUN", "value": "$$(HOME)"})));
    for name in variables.iter().map(|variable| variable["name"].as_str().unwrap()) {
        assert!(DOC.contains(&format!("`{}`", name.replace("DRY_RUN", "NAME"))), "{name} is not documented");
    }
    assert!(job["metadata"]["name"].as_str().unwrap().starts_with("ebbtide-back-up--"));
}

#[test]
fn a_templates_job_keeps_its_affinity_avoids_leaving_nodes_and_outlasts_its_run() {
    let action = "type = 'job'\ntemplate = '''
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      containers: [{name: a, image: i}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: [{key: a, operator: Exists}]
            - matchExpressions: [{key: b, operator: Exists}]
'''";
    let job = job(action, &call_on("worker-1"));
    let affinity = &job["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let term = |key| {
        json!({
            "matchExpressions": [{"key": key, "operator": "Exists"}, {"key": "ebbtide.dev/leaving", "operator": "DoesNotExist"}],
            "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["worker-1"]}],
        })
    };
    assert_eq!(
        affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"],
        json!([term("a"), term("b")])
    );
    assert!(job["spec"]["ttlSecondsAfterFinished"].as_u64().unwrap() >= 7200);
}

/// The value of a Job's `EBBTIDE_EVENT`, as its process gets it.
fn event_of_job(call: &Call) -> String {
    let job = job("type = 'job'\nimage = 'x'", call);
    let variables = job["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    variables.iter().find(|it| it["name"] == "EBBTIDE_EVENT").unwrap()["value"].as_str().unwrap().replace("$$", "$")
}

#[test]
fn a_jobs_event_fits_a_variable_and_says_what_was_cut() {
    let with_pods = |count: usize| {
        let mut call = call_on("a");
        let pod = |number| ebbtide_sdk::Pod::named(&format!("{}/{number:0100}", "n".repeat(60)));
        call.drain.pods = (0..count).map(pod).collect();
        call
    };
    let parsed = |call: &Call| {
        let text = event_of_job(call);
        let started = std::process::Command::new("true").env("EBBTIDE_EVENT", &text).status();
        assert!(started.unwrap().success());
        serde_json::from_str::<Value>(&text).unwrap()
    };
    assert_eq!(parsed(&with_pods(600)), event::of(&with_pods(600)));

    let crowded = parsed(&with_pods(737));
    let kept = crowded["pods"].as_array().unwrap().len();
    assert!(kept > 680, "{kept}");
    assert_eq!((&crowded["version"], &crowded["truncated"]), (&json!(1), &json!({"pods": 737 - kept})));

    let mut labelled = with_pods(10);
    labelled.drain.node.as_mut().unwrap().labels = (0..3000).map(|key| (key.to_string(), "v".repeat(63))).collect();
    let labelled = parsed(&labelled);
    assert_eq!(
        labelled["truncated"],
        json!({"node.labels": 3000 - labelled["node"]["labels"].as_object().unwrap().len()})
    );
}

#[test]
fn del_and_c1_controls_are_escaped_in_json() {
    let call = Call { message: "a\u{7f}\u{9b}".into(), ..call_on("a") };
    let body = render(r#"["{{ message }}", {{ message | tojson }}]"#, Landing::Json, &event::of(&call));
    assert_eq!(body.unwrap(), r#"["a\u007f\u009b", "a\u007f\u009b"]"#);
    assert!(event_of_job(&call).contains(r#""a\u007f\u009b""#));
}
