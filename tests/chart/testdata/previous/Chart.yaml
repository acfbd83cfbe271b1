apiVersion: v2
name: aws-ebs-csi-driver
description: A stand-in for a release of that chart, with only what makes an upgrade hard.
version: 2.64.0
