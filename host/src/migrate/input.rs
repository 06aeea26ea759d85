//! Parses the input, and tells Helm values, a release of a chart and a workload apart.

use anyhow::{Result, bail};
use ebbtide_text::brief;
use ebbtide_text::invisible_hint;
use serde_json::{Value, json};
use serde_saphyr::{DuplicateKeyPolicy, Error};

use super::objects::Objects;
use super::{Translation, release, values, workload};

/// More keys and values than 16 MiB of manifests hold, and few enough to fit in memory.
const MAX_NODES: usize = 4_000_000;

/// The documents of some YAML or JSON.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    // What `helm get values` prints for a release with none of its own.
    if text.trim() == "null" {
        return Ok(vec![json!({})]);
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: MAX_NODES, max_events: 2 * MAX_NODES, max_documents: MAX_NODES },
        // As in Helm.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // A snippet would quote the input, which may hold secrets.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let too_much = matches!(error, Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. });
        let problem =
            if too_much { "is past a limit on nesting, aliases or the number of values" } else { "is not YAML" };
        // A key that is not seen as one runs on, and the parser stumbles only in the next line.
        let line = error.location().map_or(0, |location| location.line() as usize);
        let hints = [line, line.saturating_sub(1)].map(|line| invisible_hint(text, line)).concat();
        anyhow::anyhow!("{problem}: {}{hints}", brief(error.to_string().lines().next().unwrap_or_default(), 300))
    })
}

/// Translates YAML or JSON: the termination handler's Helm values, a release of its chart, or either peer's workload.
/// Of several documents of values, the later override the earlier.
pub fn translate(documents: Vec<Value>) -> Result<Translation> {
    let (mut objects, mut layers) = (Vec::new(), Vec::new());
    for mut document in documents {
        match document {
            Value::Null => {}
            Value::Object(_) if document["items"].is_array() => {
                objects.extend(document["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            }
            Value::Object(_) if document["kind"].is_string() => objects.push(document),
            Value::Object(_) if document["apiVersion"].is_string() || document["spec"].is_object() => {
                bail!("holds a manifest that has no `kind`");
            }
            Value::Object(_) => layers.push(document),
            _ => bail!("holds neither Helm values nor a manifest"),
        }
    }
    let (objects, mut out) = (Objects::new(objects), Translation::default());
    if let Some(workload) = workload::find(&objects, &mut out)? {
        anyhow::ensure!(layers.is_empty(), "holds both Helm values and a workload: pass one or the other");
        workload::translate(workload, &objects, &mut out)?;
    } else {
        match release::layers(&objects, !layers.is_empty(), &mut out)? {
            Some(inline) => layers.extend(inline),
            None if !layers.is_empty() => {}
            None if objects.is_empty() => bail!("holds neither Helm values nor a manifest"),
            None => bail!(
                "holds no Deployment or DaemonSet of lifecycle-manager or aws-node-termination-handler, and no \
                 HelmRelease, Application or HelmChart of the latter"
            ),
        }
        let mut merged = json!({});
        layers.iter().for_each(|layer| json_patch::merge(&mut merged, layer));
        values::translate(merged, &objects, &mut out)?;
    }
    objects.finish(&mut out);
    out.note_references();
    Ok(out)
}
