//! The files of a set of policies.

pub use ebbtide_sandbox::files::*;

/// The files that a ConfigMap holds.
pub fn of_configmap(configmap: k8s_openapi::api::core::v1::ConfigMap) -> Files {
    let text = configmap.data.into_iter().flatten().map(|(file, text)| (file, text.into_bytes()));
    text.chain(configmap.binary_data.into_iter().flatten().map(|(file, bytes)| (file, bytes.0))).collect()
}
