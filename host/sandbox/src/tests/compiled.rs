//! Policies that were compiled with the first SDK, and must keep working.

use super::*;

const DATABASES_LAST: &[u8] = include_bytes!("../../../../tests/fixtures/policies/databases-last.wasm.gz");
const OWNER_TAG: &[u8] = include_bytes!("../../../../tests/fixtures/policies/owner-tag.wasm.gz");

// One test for each module, because compiling it is what takes the time.

#[test]
fn an_old_policy_plans_and_leaves_what_it_does_not_know_intact() {
    let chain = load(&[("db.wasm.gz", DATABASES_LAST)]).unwrap();
    let Decision { answer, authors } = chain.plan(&drain());
    assert_eq!(
        (answer.pods["shop/db-0"].wave, authors[1].reason.as_str()),
        (LAST, "a database leaves after its clients")
    );

    let (mut input, mut plan) = (json!(drain()), json!(Plan::default()));
    let news = json!({"weather": "fair", "notices": [{"kind": "meteor", "size": 3}]});
    json_patch::merge(&mut input, &news);
    let news = json!({"farewell": {"to": "all"}, "onTimeout": "retry", "pods": {"shop/db-0": {"snapshot": true, "stay": true}}});
    json_patch::merge(&mut plan, &news);

    let patch = chain.links[1].call("plan", &input.to_string(), &plan.to_string(), &mut Vec::new()).unwrap();

    let own = json!({"wave": LAST, "serial": "default", "reason": "a database leaves after its clients"});
    assert_eq!(Value::Object(patch), json!({"pods": {"shop/db-0": own}}));
    let refused = load(&[("db.wasm.gz", DATABASES_LAST), ("db.toml", b"\ntier = 1")]).unwrap_err();
    says(refused, "db.toml:2: tier: unknown field `tier`");
}

#[test]
fn an_old_policy_admits_and_its_settings_errors_name_the_line_and_the_nearest_key() {
    let with = |settings: &str| load(&[("owner.wasm.gz", OWNER_TAG), ("owner.toml", settings.as_bytes())]);
    let chain = with("\u{feff}# Ours\r\ntag = 'team'\r\n").unwrap();
    let owner = |team| chain.admit(&Arrival::of(NoticeKind::Spot).with_tag("team", team)).answer.owner;
    assert_eq!([owner("prod"), owner("staging")], [Owner::Ours, Owner::Another]);

    let error = |settings| with(settings).unwrap_err().to_string();
    assert_eq!(error("tag = 'a'\nvaleu = 'b'"), "owner.toml:2: valeu: unknown key `valeu`; did you mean `value`?");
    assert_eq!(error("\n\ntag = 7"), "owner.toml:3: tag: expected a string");
    assert_eq!(error("\ntag = ''"), "owner.toml:2: tag: must not be empty");
    assert_eq!(error(""), "owner.toml: missing field `tag`");
    says(error("\ntag = team"), "owner.toml:2: ");

    let digest = |settings| with(settings).unwrap().links[1].digest.clone();
    assert_eq!(digest("tag=\"team\""), chain.links[1].digest, "comments and quotes are no part of a digest");
    assert_ne!(digest("tag = 'crew'"), chain.links[1].digest);
}
