//! Turns the options of lifecycle-manager or aws-node-termination-handler into a config and settings.

mod input;
pub mod lifecycle_manager;
mod termination_handler;
mod webhook;

use ebbtide_sdk::Setup;
use serde_json::{Value, json};

pub use self::input::read;
use crate::config::Config;
use crate::config::toml_file::TomlFile;
use crate::policy::{Chain, Files};
use crate::text::brief;

/// What a peer's options come to.
#[derive(Clone, Debug)]
pub struct Translation {
    /// The daemon's config.
    pub config: Value,
    /// `default.toml`.
    pub settings: Value,
    /// The chart's other values.
    pub chart: Value,
    /// A queue that is known only by its name.
    pub queue_name: Option<String>,
    /// What was not carried over, by name, and where ebbtide will behave differently.
    pub notes: Vec<String>,
}

impl Default for Translation {
    fn default() -> Self {
        Self { config: json!({}), settings: json!({}), chart: json!({}), queue_name: None, notes: Vec::new() }
    }
}

impl Translation {
    fn note(&mut self, name: &str, text: &str) {
        self.notes.push(format!("{}: {}", brief(name, 100), brief(text, 400)));
    }

    fn add_env(&mut self, variable: Value) {
        let mut variables = self.chart["extraEnv"].as_array().cloned().unwrap_or_default();
        variables.push(variable);
        self.chart["extraEnv"] = variables.into();
    }

    /// Sets the queue: at `url` if that is given, else wherever AWS says that the named one is.
    pub async fn locate_queue(&mut self, url: Option<&url::Url>) -> anyhow::Result<()> {
        let url = match (url, &self.queue_name) {
            (Some(url), _) => url.to_string(),
            (None, None) => return Ok(()),
            (None, Some(name)) => {
                let mut config = Config::default();
                config.aws.region = self.config["aws"]["region"].as_str().map(String::from);
                let sqs = aws_sdk_sqs::Client::new(&crate::setup::connect(&config).await?);
                let reply = crate::aws::call("sqs", sqs.get_queue_url().queue_name(name).send()).await;
                let reply = reply.map_err(|error| {
                    anyhow::anyhow!("cannot find the queue {}: {error}; --queue-url needs no look-up", brief(name, 80))
                })?;
                reply.queue_url.unwrap_or_default()
            }
        };
        self.config["queue"] = json!([{"url": url}]);
        Ok(())
    }

    /// The config as a file.
    pub fn config_toml(&self) -> anyhow::Result<String> {
        Ok(toml::to_string(&self.config)?)
    }

    /// The settings as a file.
    pub fn settings_toml(&self) -> anyhow::Result<String> {
        Ok(toml::to_string(&self.settings)?)
    }

    /// Everything, as values for the Helm chart.
    pub fn values_yaml(&self) -> anyhow::Result<String> {
        let mut values = self.chart.clone();
        values["config"] = self.config.clone();
        values["settings"] = self.settings.clone();
        Ok(serde_saphyr::to_string(&values)?)
    }

    /// The config, as the daemon would read it.
    pub fn parsed_config(&self) -> anyhow::Result<Config> {
        Ok(Config::parse(&TomlFile::from_bytes("the translated config", self.config_toml()?.as_bytes())?)?)
    }

    /// Fails unless the daemon would accept both the config and the settings.
    pub fn check(&self) -> anyhow::Result<()> {
        let config = self.parsed_config()?;
        let files = Files::from([("default.toml".into(), self.settings_toml()?.into_bytes())]);
        Chain::from_files(
            files,
            &Setup { cluster: config.cluster, actions: Some(config.actions.into_keys().collect()) },
        )?;
        Ok(())
    }
}

fn seconds(count: u64) -> Value {
    json!(ebbtide_sdk::Duration::seconds(count))
}
