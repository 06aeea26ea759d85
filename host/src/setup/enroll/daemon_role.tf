variable "ebbtide_identity" {
  description = "How the daemon gets an IAM role: pod-identity, irsa, or none to make no role"
  type        = string
  default     = "none"

  validation {
    condition     = contains(["pod-identity", "irsa", "none"], var.ebbtide_identity)
    error_message = "Must be pod-identity, irsa or none."
  }
}

variable "ebbtide_cluster" {
  description = "For pod-identity: the EKS cluster's name"
  type        = string
  default     = ""
}

variable "ebbtide_oidc_provider_arn" {
  description = "For irsa: the ARN of the cluster's IAM OIDC provider"
  type        = string
  default     = ""
}

variable "ebbtide_namespace" {
  description = "The namespace of the daemon's ServiceAccount"
  type        = string
  default     = "ebbtide"
}

variable "ebbtide_service_account" {
  description = "The name of the daemon's ServiceAccount"
  type        = string
  default     = "ebbtide"
}

data "aws_partition" "ebbtide" {}

locals {
  ebbtide_issuer = replace(var.ebbtide_oidc_provider_arn, "/^.*:oidc-provider./", "")
  ebbtide_trust = {
    pod-identity = {
      Effect    = "Allow"
      Principal = { Service = "pods.eks.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
    }
    irsa = {
      Effect    = "Allow"
      Principal = { Federated = var.ebbtide_oidc_provider_arn }
      Action    = "sts:AssumeRoleWithWebIdentity"
      Condition = {
        StringEquals = {
          "${local.ebbtide_issuer}:aud" = "sts.amazonaws.com"
          "${local.ebbtide_issuer}:sub" = "system:serviceaccount:${var.ebbtide_namespace}:${var.ebbtide_service_account}"
        }
      }
    }
  }
}

resource "aws_iam_role" "ebbtide_daemon" {
  count              = var.ebbtide_identity == "none" ? 0 : 1
  name_prefix        = "ebbtide-daemon-"
  description        = "Lets ebbtide read ${aws_sqs_queue.ebbtide.name}, answer hooks and deregister targets"
  assume_role_policy = jsonencode({ Version = "2012-10-17", Statement = [local.ebbtide_trust[var.ebbtide_identity]] })

  lifecycle {
    precondition {
      condition     = (var.ebbtide_identity == "irsa" ? var.ebbtide_oidc_provider_arn : var.ebbtide_cluster) != ""
      error_message = "Set ebbtide_cluster for pod-identity, or ebbtide_oidc_provider_arn for irsa."
    }
  }
}

resource "aws_eks_pod_identity_association" "ebbtide" {
  count           = var.ebbtide_identity == "pod-identity" ? 1 : 0
  cluster_name    = var.ebbtide_cluster
  namespace       = var.ebbtide_namespace
  service_account = var.ebbtide_service_account
  role_arn        = aws_iam_role.ebbtide_daemon[0].arn
}

output "ebbtide_role_arn" {
  description = "With irsa, the chart's serviceAccount.roleArn"
  value       = one(aws_iam_role.ebbtide_daemon[*].arn)
}
