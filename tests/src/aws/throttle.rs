//! AWS's request limits, as token buckets.

use std::time::Instant;

use super::wire::{Refusal, Request};
use crate::support::fault::matches;

/// Stands for a `DescribeInstances` with neither filter nor paging, which has a smaller bucket of its own.
const UNFILTERED: &str = "ec2:DescribeEverything";

/// The documented limits: calls, burst, refill per second. Auto Scaling and SSM publish none.
const DOCUMENTED: [(&str, u32, u32); 6] = [
    ("elb:*", 40, 10),
    ("elb:*egister*", 20, 4),
    ("elbv2:*", 40, 10),
    ("elbv2:*egister*", 20, 4),
    ("ec2:DescribeInstances", 100, 20),
    (UNFILTERED, 50, 10),
];

pub(super) struct Bucket {
    pattern: String,
    burst: f64,
    refill: f64,
    tokens: f64,
    filled: Instant,
}

impl Bucket {
    pub fn new(pattern: &str, burst: u32, refill: u32) -> Self {
        let burst = f64::from(burst);
        Self { pattern: pattern.into(), burst, refill: refill.into(), tokens: burst, filled: Instant::now() }
    }

    pub fn documented() -> Vec<Self> {
        DOCUMENTED.into_iter().map(|(pattern, burst, refill)| Self::new(pattern, burst, refill)).collect()
    }
}

/// Takes a token from every bucket that covers the call, or from none if one is empty.
pub(super) fn admit(buckets: &mut [Bucket], request: &Request, name: &str) -> bool {
    let narrowed = ["Filter", "InstanceId", "MaxResults"].iter().any(|key| !request.params[key].is_null());
    let name = if name == "ec2:DescribeInstances" && !narrowed { UNFILTERED } else { name };
    let mut buckets: Vec<_> = buckets.iter_mut().filter(|bucket| matches(&bucket.pattern, name)).collect();
    let now = Instant::now();
    for bucket in &mut buckets {
        bucket.tokens = bucket.burst.min(bucket.tokens + (now - bucket.filled).as_secs_f64() * bucket.refill);
        bucket.filled = now;
    }
    let admitted = buckets.iter().all(|bucket| bucket.tokens >= 1.0);
    if admitted {
        buckets.into_iter().for_each(|bucket| bucket.tokens -= 1.0);
    }
    admitted
}

/// How a service says "slow down".
pub(super) fn refusal(service: &str) -> Refusal {
    let (status, code) = match service {
        "ec2" => (503, "RequestLimitExceeded"),
        "sqs" => (400, "RequestThrottled"),
        "ssm" => (400, "ThrottlingException"),
        _ => (400, "Throttling"),
    };
    Refusal { status, code: code.into(), message: "Rate exceeded".into() }
}
