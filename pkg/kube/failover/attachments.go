package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// removePodsAndAttachments keeps the attachments of a pod that could not be removed, for they bring
// the next pass here. The other pods' volumes do not wait for it.
func (p *pass) removePodsAndAttachments(ctx context.Context) error {
	podsErr := p.removePods(ctx)
	if podsErr == nil {
		if err := p.flashPlaceholder(ctx); err != nil {
			return err
		}
	}
	free := slices.DeleteFunc(slices.Clone(p.leftovers()), func(a *attachment) bool {
		owner := p.volumes[a.uid].owner
		return slices.ContainsFunc(p.stayed, func(pod *corev1.Pod) bool { return owner.Kind != claimKind || usesClaim(pod, owner) })
	})
	return errors.Join(podsErr, p.deleteEach(ctx, free, p.cause()))
}

// deleteLeftovers frees the volumes of a dead instance and touches nothing else, for the Node and
// its pods now belong to another. The attacher will send the detach to the new instance, so a
// volume that someone has attached there is kept.
func (p *pass) deleteLeftovers(ctx context.Context) error {
	dead := p.deadLeftovers(p.fates)
	cause := fmt.Sprintf("Instance %s, which had the name of node %s before, %s.", p.instance, p.name, p.fate)
	found, err := p.describe(ctx, dead, p.claims(dead))
	if err != nil {
		return err
	}
	free := slices.DeleteFunc(dead, func(a *attachment) bool {
		return p.refuseIfHeld(ctx, found[p.volumes[a.uid].id], p.volumes[a.uid].owners())
	})
	return p.deleteEach(ctx, free, cause)
}

// deleteEach names each attachment's version as well as its UID: the attacher rewrites the
// instance in it before it attaches the volume anywhere else.
func (p *pass) deleteEach(ctx context.Context, attachments []*attachment, cause string) error {
	const object = "this volume's attachment to it, so that the volume can be attached again within a minute"
	var errs []error
	for _, a := range attachments {
		err := p.journal.act(ctx, deleteAttachment, p.entry(p.volumes[a.uid].owners(), cause), object, func() error {
			return p.kube.StorageV1().VolumeAttachments().Delete(ctx, a.name, metav1.DeleteOptions{
				Preconditions: &metav1.Preconditions{UID: &a.uid, ResourceVersion: &a.version},
			})
		})
		if !errors.Is(err, errOvertaken) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
