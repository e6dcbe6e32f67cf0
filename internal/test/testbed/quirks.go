package testbed

import (
	"net/http"
	"time"
)

// A Refusal is an S3 error reply. The zero value refuses nothing.
type Refusal struct {
	Status  int
	Code    string
	Message string
}

// Quirks are the ways in which a provider differs from AWS. The zero value has none.
type Quirks struct {
	// VirtualOnly serves only requests whose host is <bucket>.localhost, and answers the others with PathStyle.
	VirtualOnly bool
	PathStyle   Refusal

	// Region is the answer to GetBucketLocation.
	Region string

	// IgnoresCondition overwrites in spite of If-None-Match. Condition answers a write that has that header.
	IgnoresCondition bool
	Condition        Refusal

	// IgnoresChecksums neither checks nor returns x-amz-checksum-*. Checksum answers a request that has such a header,
	// and TwoChecksums one that also has Content-MD5.
	IgnoresChecksums bool
	Checksum         Refusal
	TwoChecksums     Refusal

	// WrongMD5 replaces BadDigest as the answer to a body that does not match its Content-MD5.
	WrongMD5 Refusal
	// UpperCaseETags changes the ETag header.
	UpperCaseETags bool

	// PartChecksum answers a completion that lists a checksum for a part.
	PartChecksum Refusal
	// UnequalParts answers a completion whose parts, but for a smaller last one, differ in size.
	UnequalParts Refusal
	// CompletionDelay is how long a completion is held in silence.
	CompletionDelay time.Duration

	// QuickRewrite answers a write to a key that was written less than a second ago.
	QuickRewrite Refusal
	// DeleteOfNothing answers the deletion of an object that does not exist.
	DeleteOfNothing Refusal
}

const unimplementedHeader = "A header you provided implies functionality that is not implemented."

// Providers has the quirks of hosted stores, none of which the tests can reach. Each is marked as documented by the
// provider, reported by its users, or assumed. An assumption takes the case that is harder for a client.
var Providers = map[string]Quirks{
	"gcs": { // Google Cloud Storage
		// Documented: If-None-Match applies to reads. Reported: a write ignores it.
		IgnoresCondition: true,
		// Assumed: the checks that are documented are Content-MD5 and x-goog-hash.
		IgnoresChecksums: true,
		// Documented, but for the message.
		PartChecksum: Refusal{http.StatusBadRequest, "MalformedCompleteMultipartUploadRequest",
			"The XML you provided was not well-formed or did not validate against our published schema."},
		// Documented as up to several minutes. A test that needs longer sets its own.
		CompletionDelay: 200 * time.Millisecond,
		// The status is reported, and the code assumed.
		QuickRewrite: Refusal{http.StatusTooManyRequests, "SlowDown", "The object exceeded the rate limit for object mutation operations."},
		// Assumed.
		DeleteOfNothing: Refusal{http.StatusNotFound, "NoSuchKey", "The specified key does not exist."},
	},
	"oss": { // Alibaba Cloud OSS
		// Reported.
		VirtualOnly: true,
		PathStyle:   Refusal{http.StatusForbidden, "SecondLevelDomainForbidden", "Please use virtual hosted style to access."},
		// Documented.
		Condition: Refusal{http.StatusBadRequest, "NotImplemented", unimplementedHeader},
		// Assumed.
		IgnoresChecksums: true,
		// Reported.
		WrongMD5: Refusal{http.StatusBadRequest, "InvalidDigest", "The Content-MD5 you specified was invalid."},
		// Reported.
		UpperCaseETags: true,
	},
	"cos": { // Tencent Cloud COS
		// Documented, for buckets made since 2024.
		VirtualOnly: true,
		PathStyle: Refusal{http.StatusForbidden, "PathStyleDomainForbidden",
			"The bucket you are attempting to access must be addressed using COS virtual-styled domain."},
		// Assumed: it has a header of its own, x-cos-forbid-overwrite.
		IgnoresCondition: true,
		// Assumed.
		IgnoresChecksums: true,
	},
	"obs": { // Huawei Cloud OBS
		// Reported.
		VirtualOnly: true,
		PathStyle: Refusal{http.StatusForbidden, "VirtualHostDomainRequired",
			"Virtual host domain is required while accessing a specific bucket."},
		// Assumed.
		IgnoresCondition: true,
		// Assumed.
		IgnoresChecksums: true,
	},
	"r2": { // Cloudflare R2
		// Documented as every bucket's region.
		Region: "auto",
		// Reported.
		TwoChecksums: Refusal{http.StatusBadRequest, "InvalidRequest", "You can only specify one non-default checksum at a time."},
		// Reported.
		UnequalParts: Refusal{http.StatusBadRequest, "InvalidPart", "All non-trailing parts must have the same length."},
		// The limit is documented, and the reply reported.
		QuickRewrite: Refusal{http.StatusTooManyRequests, "ServiceUnavailable", "Reduce your concurrent request rate for the same object."},
	},
	"b2": { // Backblaze B2
		// Reported.
		Condition: Refusal{http.StatusNotImplemented, "NotImplemented", unimplementedHeader},
		// Reported until 2025. A later report says that checksums are accepted.
		Checksum: Refusal{http.StatusBadRequest, "InvalidArgument", "Unsupported header 'x-amz-checksum-crc32c' received for this API call."},
	},
	"ceph": { // Ceph's RADOS Gateway
		// Assumed: the name of the zone group that an installation starts with.
		Region: "default",
		// Assumed, of releases from before it had checksums.
		IgnoresChecksums: true,
	},
}
