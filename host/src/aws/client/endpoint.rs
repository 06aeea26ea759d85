//! Where a service is, by the same rules as its SDK crate.

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use url::Url;

use super::{EVENTS, IAM, Service};
use crate::aws::AwsError;

pub struct Endpoint {
    pub url: Url,
    pub signing_region: String,
}

struct Partition {
    /// What the names of its regions start with.
    prefix: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
    /// IAM is global, and signs for this region.
    iam_region: &'static str,
}

const fn partition(
    prefix: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
    iam_region: &'static str,
) -> Partition {
    Partition { prefix, domain, dual_stack_domain, iam_region }
}

const STANDARD: Partition = partition("", "amazonaws.com", "api.aws", "us-east-1");
const CHINA: Partition = partition("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn", "cn-north-1");
const GOV_CLOUD: Partition = partition("us-gov-", "amazonaws.com", "api.aws", "us-gov-west-1");
const EUROPEAN: Partition = partition("eusc-", "amazonaws.eu", "api.amazonwebservices.eu", "eusc-de-east-1");
const OTHERS: &[Partition] = &[
    CHINA,
    GOV_CLOUD,
    EUROPEAN,
    partition("us-iso-", "c2s.ic.gov", "api.aws.ic.gov", "us-iso-east-1"),
    partition("us-isob-", "sc2s.sgov.gov", "api.aws.scloud", "us-isob-east-1"),
    partition("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk", "eu-isoe-west-1"),
    partition("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov", "us-isof-south-1"),
];

pub fn resolve(sdk: &SdkConfig, service: &Service) -> Result<Endpoint, AwsError> {
    let invalid = |reason: &str| AwsError::new("InvalidEndpoint", reason);
    let region: &str = sdk.region().ok_or_else(|| invalid("no AWS region is known"))?.as_ref();
    let (fips, dual_stack) = (sdk.use_fips() == Some(true), sdk.use_dual_stack() == Some(true));
    let partition = OTHERS.iter().find(|partition| region.starts_with(partition.prefix)).unwrap_or(&STANDARD);
    let (url, signing_region) = match configured_url(sdk, service) {
        Some(_) if fips || dual_stack => return Err(invalid("a custom endpoint cannot be FIPS or dual-stack")),
        Some(url) => (url, region),
        // The region becomes part of a host, which gets our signed requests.
        None if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {
            return Err(invalid(&format!("`{region}` is not the name of a region")));
        }
        None if service.name == IAM.name => {
            (format!("https://{}", partition.iam_host(fips, dual_stack)), partition.iam_region)
        }
        None => (format!("https://{}", partition.regional_host(service.name, region, fips, dual_stack)), region),
    };
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| invalid(&format!("the endpoint of {} is not an http or https URL", service.id)))?;
    Ok(Endpoint { url, signing_region: signing_region.into() })
}

/// One set in code, else the service's own from the environment or the profile, else the one for all services.
fn configured_url(sdk: &SdkConfig, service: &Service) -> Option<String> {
    let of_service = || {
        let key = ServiceConfigKey::builder().service_id(service.id).env("AWS_ENDPOINT_URL").profile("endpoint_url");
        sdk.service_config()?.load_config(key.build().ok()?)
    };
    let is_set_in_code = sdk.get_origin("endpoint_url").is_client_config();
    (!is_set_in_code).then(of_service).flatten().or_else(|| sdk.endpoint_url().map(String::from))
}

impl Partition {
    fn regional_host(&self, service: &str, region: &str, fips: bool, dual_stack: bool) -> String {
        // GovCloud's plain endpoints are FIPS ones already, and so is EventBridge's dual-stack one there.
        let is_fips_already = self.prefix == GOV_CLOUD.prefix && (!dual_stack || service == EVENTS.name);
        let suffix = if fips && !is_fips_already { "-fips" } else { "" };
        let domain = if dual_stack { self.dual_stack_domain } else { self.domain };
        format!("{service}{suffix}.{region}.{domain}")
    }

    fn iam_host(&self, fips: bool, dual_stack: bool) -> String {
        let is = |other: &Partition| self.prefix == other.prefix;
        let name = if fips && !is(&GOV_CLOUD) { "iam-fips" } else { "iam" };
        let domain = if dual_stack { self.dual_stack_domain } else { self.domain };
        let middle = match (fips, dual_stack) {
            _ if is(&GOV_CLOUD) => Some("us-gov"),
            (_, true) if is(&STANDARD) => Some("global"),
            (false, true) if is(&CHINA) || is(&EUROPEAN) => Some("global"),
            (false, false) if !is(&STANDARD) => Some(self.iam_region),
            (true, false) if matches!(self.prefix, "us-iso-" | "us-isob-") => Some(self.iam_region),
            _ => None,
        };
        middle.map_or_else(|| format!("{name}.{domain}"), |middle| format!("{name}.{middle}.{domain}"))
    }
}
