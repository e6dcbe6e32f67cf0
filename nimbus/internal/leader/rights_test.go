package leader

import (
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
)

func TestAnACLIsReadAsASupervisorReadsIt(t *testing.T) {
	user := func(name string, rights blobstore.Rights) blobstore.Access {
		return blobstore.Access{User: true, Name: &name, Rights: rights}
	}
	nameless := blobstore.Access{Rights: blobstore.Write}
	for name, c := range map[string]struct {
		acl     blobstore.ACL
		fetched bool
	}{
		"the owner":            {blobstore.ACL{user("bob", blobstore.All), user("ann", blobstore.Read)}, true},
		"everybody":            {blobstore.ACL{{Rights: blobstore.Read}}, true},
		"another user":         {blobstore.ACL{user("bob", blobstore.All)}, false},
		"other rights":         {blobstore.ACL{user("ann", blobstore.Write|blobstore.Admin)}, false},
		"nameless entry first": {blobstore.ACL{nameless, user("ann", blobstore.All)}, false},
		"nameless entry last":  {blobstore.ACL{user("ann", blobstore.All), nameless}, true},
	} {
		enforced := blobRights{storm: conf.Map{"storm.blobstore.acl.validation.enabled": true}, owner: "ann"}
		if err := enforced.checkOwner(c.acl); (err == nil) != c.fetched {
			t.Errorf("%s: got %v", name, err)
		}
		if err := (blobRights{owner: "ann"}).checkOwner(c.acl); err != nil {
			t.Errorf("%s, without validation: %v", name, err)
		}
	}
}
