package drive

import (
	"encoding/json"
	"path"
	"slices"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// StaleManifests returns the ids of the topologies in ZooKeeper whose manifests are absent or have another StormBase.
// Whether a manifest's record has reached the bucket is for `nimbo status` to say.
func (c *Cluster) StaleManifests() (ids []string) {
	c.t.Helper()
	records := c.Znodes("/nimbo/blobs")
	for name, node := range c.Znodes(wire.StormsDir) {
		id := path.Base(name)
		var base wire.StormBase
		Must(c.t, wire.Unmarshal(node.Data, &base))
		record, exists := records["/nimbo/blobs/topologies%2F"+id]
		if !exists || !base.Equals(c.baseInManifest(record.Data)) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// baseInManifest returns nil if the record's object cannot be read, as when it has just been replaced and collected.
func (c *Cluster) baseInManifest(recordJSON []byte) *wire.StormBase {
	c.t.Helper()
	var record struct{ Object string }
	Must(c.t, json.Unmarshal(recordJSON, &record))
	object, err := c.S3.Client().GetObject(c.t.Context(), c.Bucket, c.Prefix+"objects/"+record.Object, minio.GetObjectOptions{})
	Must(c.t, err)
	defer object.Close()
	var manifest struct{ Base []byte }
	if json.NewDecoder(object).Decode(&manifest) != nil {
		return nil
	}
	base := &wire.StormBase{}
	Must(c.t, wire.Unmarshal(manifest.Base, base))
	return base
}
