package blobsync

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// Each live Nimbus has one ephemeral node in membersDir, and lists its copies in sixteen more in copiesDir. A node for
// each copy would not do: a session's nodes go in one transaction, which ZooKeeper limits to 1 MB.
const (
	membersDir = "/nimbo/members"
	copiesDir  = "/nimbo/copies"
	shards     = 16
)

// Member is what a live Nimbus says about its mirror.
type Member struct {
	Address string `json:"address"`
	// Revision is the state of the store that the mirror last compared itself with.
	Revision blobstore.Revision `json:"revision"`
	// Scanned is when it last looked at its files.
	Scanned time.Time `json:"scanned"`
	Copies  int       `json:"copies"`
	Bytes   int64     `json:"bytes"`
	// Missing counts the copies that it should hold and does not.
	Missing int `json:"missing"`
	// Problem, if set, is why it can neither take uploads nor keep new copies.
	Problem string `json:"problem,omitempty"`
}

// maxDeclined keeps a member's node small.
const maxDeclined = 256

// report is the content of a member's node.
type report struct {
	Member
	// Declined has the needed objects that it should hold and cannot for now, the newest first.
	Declined []claim `json:"declined,omitempty"`
	// Lost has the objects that it has found missing or damaged in the bucket.
	Lost []string `json:"lost,omitempty"`
}

// declines reports whether it is no use to wait for this member to fetch the object.
func (r report) declines(object string) bool {
	return r.Problem != "" || slices.Contains(r.Declined, claimOf(object))
}

// Member returns what this Nimbus last said, and its Problem as of now, from memory. Scanned is zero before its first pass.
func (m *Mirror) Member() Member {
	member := m.report.Load().Member
	member.Problem = m.currentProblem()
	return member
}

func memberName(address string) string { return url.PathEscape(address) }

func addressOf(member string) string {
	address, _ := url.PathUnescape(member)
	return cmp.Or(address, member)
}

func shardName(member string, shard int) string { return fmt.Sprintf("%s-%x", member, shard) }

// A claim stands for an object: the last 64 bits of its random name. A shard is a sorted array of them, big-endian.
type claim uint64

func claimOf(object string) claim {
	id, _ := strconv.ParseUint(object[max(len(object)-16, 0):], 16, 64)
	return claim(id)
}

func (c claim) shard() int { return int(c % shards) }

func (c claim) in(shard []byte) bool {
	at := func(i int) claim { return claim(binary.BigEndian.Uint64(shard[8*i:])) }
	i := sort.Search(len(shard)/8, func(i int) bool { return at(i) >= c })
	return i < len(shard)/8 && at(i) == c
}

// publisher keeps this Nimbus's nodes up to date.
type publisher struct {
	zk      coord.Client
	session int64
	written map[string][]byte
	last    report
}

// publish writes what differs from the last time, or everything in a new session.
func (p *publisher) publish(ctx context.Context, member report, lists [shards][]byte) error {
	session, err := p.zk.Session(ctx)
	if err != nil {
		return err
	}
	nodes, err := nodesOf(member, lists)
	if err != nil {
		return err
	}
	before, owned := p.written, session == p.session
	p.session = 0 // until all is written
	var changes []coord.Op
	for _, path := range slices.Sorted(maps.Keys(nodes)) { // the member comes after its copies
		if !owned {
			if err := coord.Announce(ctx, p.zk, path, nodes[path]); err != nil {
				return err
			}
		} else if !bytes.Equal(before[path], nodes[path]) {
			changes = append(changes, coord.Set(path, nodes[path], coord.AnyVersion))
		}
	}
	if err := coord.Batches(ctx, p.zk, changes); err != nil {
		return err
	}
	if member.Problem != p.last.Problem || !slices.Equal(member.Declined, p.last.Declined) {
		// The others may have to stand in for this one. They watch the list of members, so the node is made anew.
		path := membersDir + "/" + memberName(member.Address)
		if err := p.zk.Multi(ctx, coord.Delete(path, coord.AnyVersion), coord.Create(path, nodes[path]).Ephemeral()); err != nil {
			return err
		}
	}
	p.last = member
	p.session, p.written = session, nodes
	return nil
}

// nodesOf returns the data of a Nimbus's nodes, by path.
func nodesOf(member report, lists [shards][]byte) (nodes map[string][]byte, err error) {
	name, nodes := memberName(member.Address), map[string][]byte{}
	for shard, list := range lists {
		nodes[copiesDir+"/"+shardName(name, shard)] = list
	}
	nodes[membersDir+"/"+name], err = json.Marshal(member)
	return nodes, err
}

// members returns the names of the live Nimbuses, with this one among them even before it has said so.
func (m *Mirror) members(ctx context.Context) ([]string, error) {
	names, err := coord.List(ctx, m.zk, membersDir)
	if self := memberName(m.self); !slices.Contains(names, self) {
		names = append(names, self)
	}
	return names, err
}

// reports returns what the live Nimbuses say, by name, with this one's from memory.
func (m *Mirror) reports(ctx context.Context) (map[string]report, error) {
	names, err := m.members(ctx)
	if err != nil {
		return nil, err
	}
	self := memberName(m.self)
	reports := map[string]report{self: *m.report.Load()}
	others := slices.DeleteFunc(names, func(name string) bool { return name == self })
	return reports, coord.Each(ctx, m.zk, membersDir, others, func(name string, node coord.Node) error {
		var r report
		_ = json.Unmarshal(node.Data, &r) // one that cannot be read has no problem that we know of
		reports[name] = r
		return nil
	})
}

// Replicas returns how many live Nimbuses have each content on disk. A count is at least 1, since the bucket has it.
// Live is how many can come to have them all: it leaves out those that lack one and have said that they cannot hold it.
func (m *Mirror) Replicas(ctx context.Context, contents ...blobstore.Content) (counts []int, live int, err error) {
	holders, live, err := m.Holders(ctx, contents...)
	for _, addresses := range holders {
		counts = append(counts, max(len(addresses), 1))
	}
	if err != nil || !slices.ContainsFunc(counts, func(count int) bool { return count < live }) {
		return counts, live, err
	}
	reports, err := m.reports(ctx)
	for name, r := range reports {
		for i, content := range contents {
			if r.declines(content.Object) && !slices.Contains(holders[i], addressOf(name)) {
				live--
				break
			}
		}
	}
	return counts, max(live, 1), err
}

// Holders returns the sorted addresses of the live Nimbuses that have each content on disk, and how many are live.
func (m *Mirror) Holders(ctx context.Context, contents ...blobstore.Content) (holders [][]string, live int, err error) {
	members, err := m.members(ctx)
	if err != nil {
		return nil, 0, err
	}
	others := slices.DeleteFunc(members, func(name string) bool { return name == memberName(m.self) })
	var names []string
	for shard := range shards {
		if slices.ContainsFunc(contents, func(c blobstore.Content) bool { return claimOf(c.Object).shard() == shard }) {
			for _, member := range others {
				names = append(names, shardName(member, shard))
			}
		}
	}
	lists := map[string][]byte{}
	err = coord.Each(ctx, m.zk, copiesDir, names, func(name string, node coord.Node) error {
		lists[name] = node.Data
		return nil
	})
	for _, content := range contents {
		var addresses []string
		c := claimOf(content.Object)
		if m.holds(content.Object) {
			addresses = append(addresses, m.self)
		}
		for _, member := range others {
			if c.in(lists[shardName(member, c.shard())]) {
				addresses = append(addresses, addressOf(member))
			}
		}
		slices.Sort(addresses)
		holders = append(holders, addresses)
	}
	return holders, len(others) + 1, err
}

func (m *Mirror) holds(object string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.copies[object]
	return c != nil && c.fetch == nil
}

// Members returns the live Nimbuses, by address.
func Members(ctx context.Context, zk coord.Client) ([]Member, error) {
	nodes, err := coord.ReadDir(ctx, zk, membersDir)
	members := []Member{}
	for _, node := range nodes {
		var member Member
		if json.Unmarshal(node.Data, &member) == nil {
			members = append(members, member)
		}
	}
	sort.Slice(members, func(i, j int) bool { return members[i].Address < members[j].Address })
	return members, err
}
