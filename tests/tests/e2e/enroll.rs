//! `ebbtide enroll`, against moto. The stand-in plays Auto Scaling wherever a hook's target matters.

use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use ebbtide_tests::*;

use crate::packaging::{ebbtide, run};

struct Account {
    moto: Moto,
    aws: Aws,
    sdk: aws_config::SdkConfig,
}

impl Account {
    async fn cli(&self, line: &str) -> Output {
        self.moto.cli(&self.aws.url(), &line.split(' ').collect::<Vec<_>>()).await
    }

    async fn doctor(&self, url: &str) -> Output {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, format!("cluster = 'prod'\nqueue = [{{url = '{url}'}}]")).unwrap();
        self.cli(&format!("doctor --config {}", config.path().display())).await
    }

    /// The name, the queue and the heartbeat timeout of each of a group's termination hooks.
    async fn hooks(&self, group: &str) -> Vec<String> {
        let client = aws_sdk_autoscaling::Client::new(&self.aws.sdk_config().await);
        let reply = client.describe_lifecycle_hooks().auto_scaling_group_name(group).send().await.unwrap();
        let hooks = reply.lifecycle_hooks().iter().filter_map(|hook| {
            let queue = hook.notification_target_arn()?.rsplit(':').next()?;
            Some(format!("{} {queue} {}", hook.lifecycle_hook_name()?, hook.heartbeat_timeout()?))
        });
        hooks.collect()
    }

    async fn attribute(&self, url: &str, name: Attribute) -> String {
        let read = aws_sdk_sqs::Client::new(&self.sdk).get_queue_attributes().queue_url(url);
        read.attribute_names(Attribute::All).send().await.unwrap().attributes.unwrap().remove(&name).unwrap_or_default()
    }
}

#[tokio::test]
async fn enroll_sets_up_a_cluster_once_and_leaves_what_is_not_its_own() {
    let moto = Moto::start().await;
    let account = Account { sdk: moto.sdk_config().await, moto, aws: Aws::start() };
    for (group, instance) in [
        ("workers", Instance::new().cluster("prod")),
        ("managed", Instance::new().cluster("prod").tag("eks:nodegroup-name", "managed")),
        ("staging", Instance::new().cluster("staging").tag("team", "data")),
    ] {
        account.aws.add_instance(instance.group(group));
        account.aws.put_hook(group, Hook::launch("boot").route(Route::Nowhere));
    }

    sets_up_once(&account).await;
    takes_over_from_lifecycle_manager(&account).await;
    serves_a_second_region_beside_the_first(&account).await;
    makes_a_hook_that_moto_accepts(&account).await;
    refuses_a_key_that_eventbridge_cannot_use(&account).await;
}

async fn sets_up_once(account: &Account) {
    let sqs = aws_sdk_sqs::Client::new(&account.sdk);
    let typo = account.cli("enroll --cluster prod --group wrokers").await.failed();
    assert!(typo.contains("did you mean `workers`"), "{typo}");
    assert!(account.cli("enroll --cluster prod --tag team=web").await.failed().contains("is tagged team=web"));
    let dry = account.cli("enroll --cluster prod --dry-run").await;
    assert_eq!(dry.stderr.matches("would create").count(), 5, "{dry:?}");
    assert!(sqs.list_queues().send().await.unwrap().queue_urls().is_empty() && account.aws.writes().is_empty());

    // As Auto Scaling answers until a new role can be assumed.
    let unusable = Fault::error_saying(400, "ValidationError", "Unable to publish test message to notification target");
    account.aws.fail("*:PutLifecycleHook", unusable.times(1));
    let url = account.cli("enroll --cluster prod").await.ok().trim().to_owned();
    assert_eq!(account.attribute(&url, Attribute::SqsManagedSseEnabled).await, "true");
    assert_eq!(account.hooks("workers").await, ["ebbtide ebbtide-prod 300"]);
    assert!(account.hooks("managed").await.is_empty() && account.hooks("staging").await.is_empty());
    let again = account.cli("enroll --cluster prod").await;
    assert!(again.stderr.lines().all(|line| line.starts_with("unchanged")), "{again:?}");
    assert_eq!(again.ok().trim(), url);

    let wanted =
        "spot-terminate rebalance-recommendation state-stopping capacity-reservation-interruption health-retirement";
    for name in wanted.split(' ').chain(["health-other-service", "unknown-eventbridge"]) {
        let event = fixture(name, "i-0123456789abcdef0");
        let entry = json!({
            "Detail": event["detail"].to_string(), "Source": event["source"], "DetailType": event["detail-type"],
        });
        RawClient(account.moto.url()).events("PutEvents", &json!({"Entries": [entry]})).await.unwrap();
    }
    assert_eq!(account.attribute(&url, Attribute::ApproximateNumberOfMessages).await, "5");

    let policy = async || serde_json::from_str::<Value>(&account.attribute(&url, Attribute::Policy).await).unwrap();
    let ours = policy().await["Statement"][0].take();
    let theirs = json!({"Sid": "Theirs", "Effect": "Allow", "Principal": "*", "Action": "sqs:GetQueueUrl"});
    let edited = json!({"Version": "2012-10-17", "Statement": [theirs]}).to_string();
    sqs.set_queue_attributes().queue_url(&url).attributes(Attribute::Policy, edited).send().await.unwrap();
    account.cli("enroll --cluster prod --heartbeat-timeout 60").await.ok();
    assert_eq!(policy().await["Statement"], json!([theirs, ours]));
    assert_eq!(account.hooks("workers").await, ["ebbtide ebbtide-prod 60"]);

    let taken = account.cli("enroll --queue-name other --group workers").await.failed();
    assert!(taken.contains("hook ebbtide on workers does not write to this queue"), "{taken}");

    let report = account.doctor(&url).await.failed();
    assert!(report.contains("is fed by ebbtide-prod-ec2") && report.contains("hook protects workers"), "{report}");
}

async fn takes_over_from_lifecycle_manager(account: &Account) {
    RawClient(account.moto.url()).iam("CreateRole", "RoleName=notify&AssumeRolePolicyDocument={}").await.unwrap();
    account.aws.put_hook("staging", Hook::terminate("lifecycle-manager").route(Route::Direct("old".into())));

    let line =
        "enroll --region us-east-1 --queue-name old --notification-role-name notify --target-scaling-groups staging";
    assert!(account.cli(line).await.failed().contains("pass --overwrite"));
    account.cli(&format!("{line} --heartbeat-timeout 400 --overwrite")).await.ok();

    assert_eq!(account.hooks("staging").await, ["lifecycle-manager old 400"]);
}

async fn serves_a_second_region_beside_the_first(account: &Account) {
    let second = "enroll --cluster prod --region eu-west-1 --group managed";
    account.cli(second).await.ok();

    for line in [second, "enroll --cluster prod --heartbeat-timeout 60"] {
        let again = account.cli(line).await.stderr;
        assert!(again.contains("unchanged    role ebbtide-prod-hooks"), "{again}");
    }
}

async fn makes_a_hook_that_moto_accepts(account: &Account) {
    let scaling = aws_sdk_autoscaling::Client::new(&account.sdk);
    let launch = scaling.create_launch_configuration().launch_configuration_name("nodes");
    launch.image_id("ami-12c6146b").instance_type("t3.micro").send().await.unwrap();
    let group = scaling.create_auto_scaling_group().auto_scaling_group_name("data").min_size(0).max_size(1);
    let tag = aws_sdk_autoscaling::types::Tag::builder().key("team").value("data").build();
    group.launch_configuration_name("nodes").availability_zones("us-east-1a").tags(tag).send().await.unwrap();

    account.moto.cli(&account.moto.url(), &["enroll", "--cluster", "prod", "--tag", "team=data"]).await.ok();

    let reply = scaling.describe_lifecycle_hooks().auto_scaling_group_name("data").send().await.unwrap();
    let hook = &reply.lifecycle_hooks()[0];
    assert_eq!((hook.default_result(), hook.heartbeat_timeout()), (Some("CONTINUE"), Some(300)));
}

async fn refuses_a_key_that_eventbridge_cannot_use(account: &Account) {
    let sqs = aws_sdk_sqs::Client::new(&account.sdk);
    let url = sqs.get_queue_url().queue_name("ebbtide-prod").send().await.unwrap().queue_url.unwrap();
    let key = sqs.set_queue_attributes().queue_url(&url).attributes(Attribute::KmsMasterKeyId, "alias/aws/sqs");
    key.send().await.unwrap();

    for refusal in [account.cli("enroll --cluster prod").await.failed(), account.doctor(&url).await.failed()] {
        assert!(refusal.contains("is encrypted with alias/aws/sqs, so EventBridge"), "{refusal}");
    }
}

#[tokio::test]
async fn templates_need_no_aws_and_keep_names_as_text() {
    let print = |format| async move {
        ebbtide(&["enroll", "--cluster", "a.example.com", "--group", "web,${x}\"", "--print", format]).await.ok()
    };
    let terraform = print("terraform").await;
    assert!(terraform.contains(r#"= ["$${x}\"", "web"]"#) && terraform.contains("\"ebbtide-a-example-com\""));

    let template = print("cloudformation").await;
    assert_eq!(template.matches("AWS::AutoScaling::LifecycleHook").count(), 2);
    assert!(
        !template.contains("RoleName") && terraform.contains("\"ebbtide-a-example-com-hooks-\""),
        "the role's name is fixed"
    );
    for format in ["terraform", "cloudformation"] {
        let printed = ebbtide(&["enroll", "--cluster", "a", "--group", "a\u{7f}\u{9b}b", "--print", format]).await.ok();
        assert!(printed.contains(r"a\u007f\u009bb"), "{printed}");
    }

    for (queue, cause) in [("a.fifo", "FIFO"), ("a b", "will not do for --queue-name")] {
        assert!(ebbtide(&["enroll", "--queue-name", queue]).await.failed().contains(cause));
    }
}

#[tokio::test]
async fn without_a_queue_the_policy_is_for_the_partition_of_the_local_region() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "cluster = 'prod'\npoll = {}").unwrap();
    let (program, config) = (binary().to_str().unwrap(), config.path().to_str().unwrap());

    let policy = run("env", &["AWS_REGION=us-gov-west-1", program, "iam-policy", "--config", config]).await.ok();

    assert!(policy.contains("arn:aws-us-gov:autoscaling:") && !policy.contains("arn:aws:"), "{policy}");
}
