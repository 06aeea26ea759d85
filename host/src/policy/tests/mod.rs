use ebbtide_sdk::*;

use super::*;

#[test]
fn the_bundled_policy_answers_both_questions() {
    let chain = Chain::bundled(&Setup::default()).unwrap();
    assert_eq!(chain.admit(&Arrival::default()).failure(), None);
    assert_eq!(chain.plan(&Drain::default()).failure(), None);
    let error = Chain::from_files([("default.toml".into(), b"\nnonsense = 1".to_vec())].into(), &Setup::default());
    assert_eq!(error.unwrap_err().problem.line, Some(2));
}
