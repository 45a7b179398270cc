"""Serves each Website with nginx. It sets no owner reference and no watch: kubefront does."""

from kubernetes import client, config

from kubefront.operator import Operator, Owner

operator = Operator()


@operator.reconcile("websites.example.com", period=600)
def website(owner: Owner) -> None:
    labels = {"website": owner.name}
    mount = {"name": "html", "mountPath": "/usr/share/nginx/html"}
    pod = {
        "containers": [{"name": "nginx", "image": "nginx:stable", "volumeMounts": [mount]}],
        "volumes": [{"name": "html", "configMap": {"name": owner.name}}],
    }
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    where = {"name": owner.name, "namespace": owner.namespace}
    data = {"index.html": owner.object["spec"]["html"]}
    page = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": where, "data": data}
    server = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": where, "spec": spec}

    apply = {"field_manager": "website", "force": True, "_content_type": "application/apply-patch+yaml"}
    with config.new_client_from_config(owner.kubeconfig) as api:
        client.CoreV1Api(api).patch_namespaced_config_map(body=page, **where, **apply)
        client.AppsV1Api(api).patch_namespaced_deployment(body=server, **where, **apply)


if __name__ == "__main__":
    operator.run()
