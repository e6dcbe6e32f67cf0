package coord

import (
	"context"
	"slices"
)

// Batches applies any number of operations in order, in as few transactions as will hold them. Each transaction is
// made only while the conditions hold.
func Batches(ctx context.Context, c Client, ops []Op, conditions ...Op) error {
	room := MaxRequest
	for _, condition := range conditions {
		room -= condition.Size()
	}
	for len(ops) > 0 {
		n, size := 1, ops[0].Size()
		for ; n < len(ops) && size+ops[n].Size() <= room; n++ {
			size += ops[n].Size()
		}
		if err := c.Multi(ctx, slices.Concat(conditions, ops[:n])...); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}
