//! The packs, and what an operator must know of each before there is a file to read.

pub struct Pack {
    /// The pack's name, which is also that of its service and of its secret.
    pub name: &'static str,
    pub text: &'static str,
    /// The [revision](super::revision) of the first release's pack, whose files do not state theirs.
    pub first_revision: &'static str,
    /// Settings whose value in the pack is only a placeholder.
    pub required: &'static [&'static str],
    /// Completes "The secret is …".
    pub secret: &'static str,
    /// Completes "It needs no more than …".
    pub privileges: &'static str,
}

pub const PACKS: &[Pack] = &[
    Pack {
        name: "azure-blob",
        text: include_str!("../../../policies/azure-blob.yaml"),
        first_revision: "c0e7c28271fc2b96",
        required: &["url", "token_url", "containers"],
        secret: "a service principal's JSON, on one line, with `client_id` and `client_secret`",
        privileges: "the role Storage Blob Data Contributor, on these containers",
    },
    Pack {
        name: "cloudflare",
        text: include_str!("../../../policies/cloudflare.yaml"),
        first_revision: "29e51779feb58a00",
        required: &["zones"],
        secret: "an API token",
        privileges: "Zone Read and DNS Edit, on these zones",
    },
    Pack {
        name: "gitea",
        text: include_str!("../../../policies/gitea.yaml"),
        first_revision: "548da2c0c7aa5af2",
        required: &["url", "owners"],
        secret: "an access token",
        privileges: "the scopes `write:repository`, `write:issue` and `read:user`, of a user who owns only these \
                     repositories",
    },
    Pack {
        name: "github",
        text: include_str!("../../../policies/github.yaml"),
        first_revision: "a91c466a7ad83647",
        required: &["owners"],
        secret: "a fine-grained personal access token",
        privileges: "Contents, Issues and Pull requests (write) and Commit statuses (read) on the chosen \
                     repositories, and Administration (write) only to delete repositories or to add and remove \
                     collaborators",
    },
    Pack {
        name: "kubernetes",
        text: include_str!("../../../policies/kubernetes.yaml"),
        first_revision: "06b1a187a80327de",
        required: &["url", "namespaces"],
        secret: "a service account's token",
        privileges: "a Role in each namespace: get on namespaces; get, list and delete on configmaps, pods, \
                     persistentvolumeclaims, jobs and deployments; create on configmaps; patch on deployments; \
                     list on services, replicasets, statefulsets, daemonsets, cronjobs and poddisruptionbudgets. \
                     To delete a namespace, also a ClusterRole with get and delete on it. \
                     For kubectl and Helm, the wider Role that the manual gives",
    },
    Pack {
        name: "railway",
        text: include_str!("../../../policies/railway.yaml"),
        first_revision: "e6c25e68fc620e94",
        required: &["projects"],
        secret: "a workspace token",
        privileges: "the one workspace that holds these projects; an account token reaches them all",
    },
    Pack {
        name: "s3",
        text: include_str!("../../../policies/s3.yaml"),
        first_revision: "0d9c2b3213ba7685",
        required: &["buckets"],
        secret: "JSON on one line, with `access_key_id`, `secret_access_key` and perhaps `session_token`",
        privileges: "s3:ListBucket on these buckets, and s3:GetObject, s3:PutObject and s3:DeleteObject on their \
                     objects, or on one prefix. For grants, and for cards to say what a bucket keeps, also s3:GetBucketVersioning. \
                     To restore versions, also s3:ListBucketVersions, s3:GetObjectVersion, \
                     s3:GetObjectVersionTagging and s3:PutObjectTagging",
    },
    Pack {
        name: "stripe",
        text: include_str!("../../../policies/stripe.yaml"),
        first_revision: "20d4fce929a852e8",
        required: &["modes"],
        secret: "a restricted API key",
        privileges: "write on Charges and Refunds, Customers and Subscriptions, and read on Balance",
    },
];
