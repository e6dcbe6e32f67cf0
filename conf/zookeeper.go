package conf

import (
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
)

const (
	zkServersKey  = "storm.zookeeper.servers"
	zkDefaultPort = "2181"
)

// zooKeeperServers returns each server as host:port.
//
// Storm appends storm.zookeeper.port to each entry and gives ZooKeeper's client the result, which that splits at commas.
// So an entry can hold several servers, and Storm gives the port only to the last of them.
func (l *loader) zooKeeperServers() []string {
	port := strconv.Itoa(l.integer("storm.zookeeper.port", 1, math.MaxUint16))
	entries := l.values.Strings(zkServersKey)
	empty := len(entries) == 0
	var servers []string
	for _, entry := range entries {
		hosts := splitAtCommas(entry)
		empty = empty || len(hosts) == 0
		for i, host := range hosts {
			if l.daemon {
				l.checkZooKeeperPort(host, port, i == len(hosts)-1)
			}
			if _, _, err := net.SplitHostPort(host); err != nil {
				host = net.JoinHostPort(strings.Trim(host, "[]"), port)
			}
			servers = append(servers, host)
		}
	}
	if l.daemon && empty {
		l.failf(zkServersKey, "must list at least one host, and no empty name")
	}
	return servers
}

// splitAtCommas drops spaces and empty items.
func splitAtCommas(list string) []string {
	items := strings.Split(list, ",")
	for i, item := range items {
		items[i] = strings.TrimSpace(item)
	}
	return slices.DeleteFunc(items, func(item string) bool { return item == "" })
}

// checkZooKeeperPort refuses a host's own port if it is not one, and warns where Storm would not dial what Nimbo does.
func (l *loader) checkZooKeeperPort(host, common string, lastOfEntry bool) {
	_, own, err := net.SplitHostPort(host)
	if err != nil {
		if !lastOfEntry && common != zkDefaultPort {
			l.warnf("%s has %q before a comma, so Storm's workers dial it on port %s and not %s; give each server its own entry",
				l.where(zkServersKey), host, zkDefaultPort, common)
		}
		return
	}
	if number, err := strconv.ParseUint(own, 10, 16); err != nil || number == 0 {
		l.failf(zkServersKey, "has %q, whose port is not a number from 1 to 65535", host)
	} else if lastOfEntry {
		l.warnf("%s has a port in %q, which Storm's workers cannot read; put it in storm.zookeeper.port", l.where(zkServersKey), host)
	}
}
